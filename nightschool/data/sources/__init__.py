"""Finding a source's files: on disk, in S3 or on the Hugging Face hub."""
