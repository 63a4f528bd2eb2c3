# Your users, rules and links go here. Apply a change with: docker compose exec bridge bridge reload
limits:
  memory: 512 mb
  store: 10 gb
