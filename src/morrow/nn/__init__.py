"""The published building blocks, as plain `torch.nn.Module`s that know nothing of files or calendars."""
