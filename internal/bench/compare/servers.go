//go:build linux

package main

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
)

const ourName = "Bridge"

// A server is how to run a broker on loopback. Its texts may hold $DIR, and the
// free ports $MQTT, $SECURE, $STOMP, $AMQP, $XMPP, $EPMD and $OTHER. Each peer keeps its defaults,
// except where they would make it drop messages, throttle a client, or skip a sync that it can do.
type server struct {
	name      string
	program   string // empty if it is not installed
	args, env []string
	files     map[string]string
	companion []string // a program that must run beside it
	account   string   // to run as, in place of root
	login     string   // USER:PASSWORD@ for MQTT and STOMP

	syncs    bool // a persistent message is on disk before it is confirmed
	compiles bool // it gets faster for its first seconds
}

func servers(bridge string) []server {
	return []server{ours(bridge), mosquitto(), nats(), activeMQ(), rabbitMQ(), prosody(), ejabberd()}
}

// find returns the absolute path of a program, or "". Debian keeps servers where only root's PATH looks.
func find(name string) string {
	for _, candidate := range []string{name, filepath.Join("/usr/sbin", name)} {
		if path, err := exec.LookPath(candidate); err == nil {
			path, _ = filepath.Abs(path)
			return path
		}
	}
	return ""
}

// firstMatch returns the first file that one of the globs matches, or "".
func firstMatch(globs ...string) string {
	for _, glob := range globs {
		if matches, _ := filepath.Glob(glob); len(matches) > 0 {
			return matches[0]
		}
	}
	return ""
}

func ours(program string) server {
	return server{name: ourName, program: find(program), syncs: true, args: []string{"serve"}, files: map[string]string{"bridge.yaml": `
tls: {cert: cert.pem, key: key.pem}
mqtt: {listen: ["127.0.0.1:$MQTT", "tls://127.0.0.1:$SECURE"]}
amqp: {listen: "127.0.0.1:$AMQP"}
stomp: {listen: "127.0.0.1:$STOMP"}
xmpp: {listen: "127.0.0.1:$XMPP"}
http: {listen: "127.0.0.1:0"}
admin: {listen: "127.0.0.1:0"}
`}}
}

// Mosquitto saves its sessions every half hour, and has no way to sync before it confirms.
func mosquitto() server {
	return server{
		name: "Mosquitto", program: find("mosquitto"), account: "nobody", args: []string{"--config-file", "mosquitto.conf"},
		files: map[string]string{"mosquitto.conf": `
persistence true
persistence_location $DIR/
max_inflight_messages 1000
max_queued_messages 0
set_tcp_nodelay true
connection_messages false
allow_anonymous true
listener $MQTT 127.0.0.1
listener $SECURE 127.0.0.1
certfile $DIR/cert.pem
keyfile $DIR/key.pem
`},
	}
}

func nats() server {
	return server{
		name: "NATS", program: find("nats-server"), syncs: true, args: []string{"--config", "nats.conf"},
		files: map[string]string{"nats.conf": `
server_name: bench
host: 127.0.0.1
port: $OTHER
mqtt: {host: 127.0.0.1, port: $MQTT}
jetstream: {sync_interval: always, store_dir: "$DIR"}
`},
	}
}

func activeMQ() server {
	home := cmp.Or(os.Getenv("ACTIVEMQ_HOME"), "/usr/share/activemq")
	jar := firstMatch(filepath.Join(home, "bin", "activemq.jar"))
	s := server{
		name: "ActiveMQ", syncs: true, compiles: true,
		args: []string{
			"-Xmx2g", "-Dactivemq.home=" + home, "-Dactivemq.base=$DIR", "-Dactivemq.conf=$DIR", "-Dactivemq.data=$DIR", "-jar", jar,
			"start", "broker:(stomp://127.0.0.1:$STOMP)?useJmx=false&dataDirectory=$DIR",
		},
	}
	if jar != "" {
		s.program = find("java")
	}
	return s
}

// Of RabbitMQ's queues, the quorum ones sync before they confirm.
func rabbitMQ() server {
	program := find("rabbitmq-server")
	// The one on Debian's PATH is a wrapper that switches to the system's account and folders.
	if direct := firstMatch("/usr/lib/rabbitmq/bin/rabbitmq-server"); program == "/usr/sbin/rabbitmq-server" {
		program = direct
	}
	return server{
		name: "RabbitMQ", program: program, syncs: true, compiles: true, login: "guest:guest@",
		companion: []string{"epmd"}, // or it would start one that outlives it
		env: []string{
			"PATH=" + filepath.Dir(program) + ":" + os.Getenv("PATH"), // an Erlang beside it is the one that it was built for
			"RUNNING_UNDER_SYSTEMD=true",                              // the script then becomes the server, and does not start it in another process group
			"ERL_EPMD_ADDRESS=127.0.0.1", "ERL_EPMD_PORT=$EPMD", "RABBITMQ_DIST_PORT=$OTHER", "RABBITMQ_NODENAME=bench@localhost",
			"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
			"RABBITMQ_CONFIG_FILE=$DIR/rabbitmq.conf", "RABBITMQ_ENABLED_PLUGINS_FILE=$DIR/enabled_plugins",
			"RABBITMQ_MNESIA_BASE=$DIR/mnesia", "RABBITMQ_LOG_BASE=$DIR/log",
		},
		files: map[string]string{"enabled_plugins": "[rabbitmq_stomp, rabbitmq_mqtt].\n", "rabbitmq.conf": `
default_queue_type = quorum
listeners.tcp.default = 127.0.0.1:$AMQP
stomp.listeners.tcp.default = 127.0.0.1:$STOMP
mqtt.listeners.tcp.default = 127.0.0.1:$MQTT
mqtt.prefetch = 1000
log.default.level = warning
`},
	}
}

func prosody() server {
	return server{
		name: "Prosody", program: find("prosody"), account: "prosody", args: []string{"--config", "$DIR/prosody.cfg.lua", "-F"},
		files: map[string]string{"localhost/accounts/bench.dat": `return {password = "bench"}`, "prosody.cfg.lua": `
data_path = "$DIR"
certificates = "$DIR"
log = {error = "*console"}
interfaces = {"127.0.0.1"}
c2s_ports = {$XMPP}
network_settings = {nagle = false}
modules_enabled = {"saslauth"}
modules_disabled = {"s2s", "s2s_auth_certs"}
storage = {accounts = "internal"}
default_storage = "memory"
authentication = "internal_plain"
allow_unencrypted_plain_auth = true
c2s_require_encryption = false
admins = {"bench@localhost"}

VirtualHost "localhost"
Component "pubsub.localhost" "pubsub"
Component "rooms.localhost" "muc"
`},
	}
}

// ejabberd is started without ejabberdctl, which would use the system's account and folders.
func ejabberd() server {
	installed := firstMatch("/usr/lib/*/ejabberd-*/ebin", "/usr/lib/ejabberd-*/ebin", "/usr/local/lib/ejabberd-*/ebin")
	s := server{
		name: "ejabberd", compiles: true,
		args: []string{
			"-noinput", "+sbwt", "none", "-mnesia", "dir", `"$DIR/mnesia"`, "-s", "ejabberd",
			"-eval", `ejabberd_admin:register(<<"bench">>, <<"localhost">>, <<"bench">>)`,
		},
		env: []string{
			"ERL_LIBS=" + filepath.Dir(filepath.Dir(installed)), "ERL_CRASH_DUMP_SECONDS=0",
			"EJABBERD_CONFIG_PATH=$DIR/ejabberd.yml", "EJABBERD_LOG_PATH=$DIR/ejabberd.log",
		},
		files: map[string]string{"ejabberd.yml": `
loglevel: error
hosts:
  - localhost
acme:
  auto: false
listen:
  - module: ejabberd_c2s
    ip: 127.0.0.1
    port: $XMPP
shaper_rules:
  max_user_sessions: infinity
modules:
  mod_caps: {}
  mod_muc:
    hosts: [rooms.localhost]
    max_user_conferences: 10000
  mod_pubsub:
    default_node_config:
      persist_items: false
`},
	}
	if installed != "" {
		// Its own Erlang comes before one that PATH may hold for RabbitMQ.
		s.program = cmp.Or(firstMatch("/usr/bin/erl"), find("erl"))
	}
	return s
}
