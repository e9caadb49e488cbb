"""Which stored codes a run keeps, which rows it may remove, and how it commits the change."""
