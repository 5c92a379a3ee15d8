"""From a net and a data set to a trained run folder."""
