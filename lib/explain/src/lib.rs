//! Why something is not Ready, in plain words.
