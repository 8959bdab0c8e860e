"""Tables that people make, as text or as workbooks."""
