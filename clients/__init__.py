"""What a site does with each message. Import as `fu_flower.clients`."""
