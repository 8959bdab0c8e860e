"""`spirit agreement`: how well raters agree, and the page that settles their differences."""
