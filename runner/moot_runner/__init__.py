"""The entrant's side: the client, the packer, and the host that runs a candidate inside its sandbox."""
