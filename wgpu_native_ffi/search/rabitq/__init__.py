"""What both engines share of a quantized index: the codec, the originals on the host, and rescoring."""
