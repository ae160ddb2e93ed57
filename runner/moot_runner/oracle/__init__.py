"""What an oracle runs inside a sandbox: solutions against their tests, each in a fresh process."""
