//! A reqwest client under a Seawall policy.
