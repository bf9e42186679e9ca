"""The quantities of Bunea (2008), computed."""
