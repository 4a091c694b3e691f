"""The models that need no network: closed forms and smoothers, a file for each."""
