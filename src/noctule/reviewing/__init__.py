"""The local page on which a reader confirms and corrects what a model proposed."""
