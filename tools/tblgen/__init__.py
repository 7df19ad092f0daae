"""The spec library, and the generator that turns specs into typed modules."""
