"""From final embeddings to lists of the user's own ids. Nothing here knows which model made the embeddings."""

from fastgcl.serving.server import Server

__all__ = ["Server"]
