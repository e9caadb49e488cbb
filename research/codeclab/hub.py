"""Single files from the Hugging Face hub, with a plain message for each way that can fail."""

import re
from pathlib import Path

from codeclab.errors import CodeclabError, one_line

_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*(@\S+)?", re.ASCII)
_TIMEOUT_SECONDS = 10


class HubUnreachableError(CodeclabError):
    """The hub gave no answer, and the file is not in the local cache."""


def is_repository(name: str) -> bool:
    """Whether `name` has the form `owner/name` or `owner/name@revision`."""
    return _REPOSITORY.fullmatch(name) is not None


def fetch(repository: str, *filenames: str) -> Path | None:
    """Download the first of `filenames` that the repository has, or give None if it has none.

    Downloads show progress and are cached. The cache serves when the hub is out of reach.
    """
    import huggingface_hub as hf
    from huggingface_hub import errors

    repo, _, pinned = repository.partition("@")
    revision = pinned or None
    try:
        for filename in filenames:
            try:
                # A download retries for half a minute when there is no network; this does not.
                url = hf.hf_hub_url(repo, filename, revision=revision)
                hf.get_hf_file_metadata(url, timeout=_TIMEOUT_SECONDS)
            except errors.RemoteEntryNotFoundError:
                continue
            return Path(hf.hf_hub_download(repo, filename, revision=revision))
        return None
    except errors.GatedRepoError:
        raise CodeclabError(
            f"{repository}: the hub repository is gated; accept its terms and run `hf auth login`"
        ) from None
    except errors.RevisionNotFoundError:
        raise CodeclabError(f"{repository}: the hub has no such revision; check it") from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise CodeclabError(
            f"{repository}: neither a local path nor a repository on the hub; check the spelling, "
            "or run `hf auth login` if it is private"
        ) from None
    except Exception as error:  # the hub client's transport, and so its errors, vary by release
        for filename in filenames:
            cached = hf.try_to_load_from_cache(repo, filename, revision=revision)
            if isinstance(cached, str):
                return Path(cached)
        raise HubUnreachableError(
            f"{repository}: not a local path, and cannot be fetched from the hub "
            f"({one_line(error)}); check the connection, or download it elsewhere and give its "
            "folder"
        ) from None
