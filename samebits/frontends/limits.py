"""The largest model that is loaded. Each limit is far above any real model, and is checked before the work starts."""

MAX_FILE_BYTES = (1 << 31) - 1  # protobuf's own limit; it also bounds what local functions expand to
MAX_EXTERNAL_BYTES = 128 << 30
MAX_NODES = 1_000_000
MAX_NESTING = 64
MAX_BRANCH_NESTING = 16
MAX_XML_BYTES = 64 << 20  # of an OpenVINO IR, in which a layer takes about 500
