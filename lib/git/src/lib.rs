//! Polling, fetching and reading git repositories.
