"""Documents for people: the validation report and the model card, and the charts and tables in them."""
