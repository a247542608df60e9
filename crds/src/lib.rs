//! The fleet.cattle.io API: types, names, labels and conditions.
