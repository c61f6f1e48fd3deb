"""The sizes past which input is refused, in files and in requests alike."""

MAX_COLUMNS = 2_000
MAX_FIELD_LENGTH = 32_768  # characters
MAX_TERMS = 2_000  # words of a text, or values of a multi-valued feature
MAX_VECTOR_SIZE = 1_024  # numbers
MAX_LINE_BYTES = 8 << 20
