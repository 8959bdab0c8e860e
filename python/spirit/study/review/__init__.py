"""The page on which a person checks and corrects predictions, and the videos that it plays."""
