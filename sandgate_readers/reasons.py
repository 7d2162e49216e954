"""Why part of a file was not read, where several readers have the same cause."""

DAMAGED = "Part of a file is damaged"
ENCRYPTED = "A document is encrypted"
CACHED_NUMBERS = "A workbook holds the data of a pivot table or of another workbook, whose numbers were not read"
