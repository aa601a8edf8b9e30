//! Tests that launch real jobs.
