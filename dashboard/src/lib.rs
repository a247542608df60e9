//! The web pages of fleetctl dashboard.
