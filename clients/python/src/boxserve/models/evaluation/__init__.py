"""`boxserve-models eval`: a served model's accuracy on a labelled dataset."""
