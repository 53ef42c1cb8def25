"""ShortKit's GroupDRO detector for embeddings."""
