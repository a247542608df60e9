//! What controller and agent share as processes: clients, watches, queues, logs and leases.
