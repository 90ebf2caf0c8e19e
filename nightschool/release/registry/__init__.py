"""The store of released models, in a folder or in S3."""
