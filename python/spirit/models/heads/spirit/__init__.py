"""The head of the SPIRIT paper (section 4): TUF, then PIC, then TGR."""
