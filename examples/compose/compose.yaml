# One broker. Start it with: BRIDGE_PASSWORD=... docker compose up -d
name: bridge

services:
  bridge:
    build: ../..
    restart: unless-stopped
    environment:
      BRIDGE_PASSWORD: ${BRIDGE_PASSWORD:?choose a password for the user admin}
    ports:
      - "1883:1883" # MQTT
      - "61613:61613" # STOMP
      - "5672:5672" # AMQP
      - "5222:5222" # XMPP
      - "8080:8080" # HTTP and WebSocket
      - "127.0.0.1:8161:8161" # the console, for this machine only
    volumes:
      - data:/var/lib/msgbridge
      - ./conf.d:/etc/msgbridge/conf.d:ro
    stop_grace_period: 1m
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

volumes:
  data:
