"""A picture of an image under its token grid."""

from PIL import Image, ImageDraw


def draw_cells(image: Image.Image, cell: int) -> None:
    """Rule `image` into squares of `cell` pixels, with lines that show on light and on dark."""
    pen = ImageDraw.Draw(image, "RGBA")
    for offset, ink in ((-1, (0, 0, 0, 128)), (0, (255, 255, 255, 160))):
        for x in range(cell + offset, image.width + offset, cell):
            pen.line((x, 0, x, image.height), ink)
        for y in range(cell + offset, image.height + offset, cell):
            pen.line((0, y, image.width, y), ink)
