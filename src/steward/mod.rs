//! Looks after a run that nobody watches: its manager as a job or in the background, and word of its end.
