"""The offline page on which a person reviews a round before sending it."""
