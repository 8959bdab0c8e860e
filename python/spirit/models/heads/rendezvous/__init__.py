"""Rendezvous (Nwoye et al., 2022) and Rendezvous in Time (Sharma et al., 2023)."""
