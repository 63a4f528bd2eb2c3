package mosquitto

// A scope says what a key of mosquitto.conf belongs to.
type scope uint8

const (
	ofBroker   scope = iota
	ofListener       // the last listener of its file, or else the default one
	ofSecurity       // likewise under per_listener_settings, and else the broker
	ofBridge         // the last connection of its file
)

// A form says how a key's value is written.
type form uint8

const (
	text    form = iota // the rest of the line, even from a #
	word                // what follows it is ignored, as for the next two
	boolean             // true, false, 1 or 0
	number
)

// A key is what is known of one key of mosquitto.conf.
type key struct {
	scope    scope
	form     form
	why      string // it does not carry over, if nothing translates it
	harmless string // the value that asks for what Bridge does anyway
}

const (
	whyLog      = "Bridge logs to standard error; see log.level and log.format"
	whySave     = "Bridge syncs each message before it confirms it"
	whyState    = "Bridge always stores its state; import with --data-dir to load Mosquitto's"
	whyService  = "that is for the service manager"
	whyCiphers  = "Bridge takes TLS 1.2 and 1.3, and chooses the ciphers itself"
	whyEngine   = "Bridge reads its key from a PEM file"
	whyPlugin   = "Bridge loads no plugins; see auth.http and auth.jwt"
	whyPSK      = "Bridge has no TLS with pre-shared keys"
	whyRetry    = "a link is always on, and reconnects by itself within 15 s"
	whyLocal    = "a link needs no login on its own broker"
	whySession  = "a link always keeps its session and its backlog"
	whyNoTuning = "Bridge has no such setting"
)

// aliases are the second names of some keys.
var aliases = map[string]string{
	"addresses": "address", "auth_plugin": "plugin", "clientid": "remote_clientid", "maximum_qos": "max_qos",
	"password": "remote_password", "retained_persistence": "persistence", "username": "remote_username",
}

// pluginOption stands for every key that starts with plugin_opt_ or auth_opt_.
const pluginOption = "a plugin's option"

// keys has every key of Mosquitto 2.0.
var keys = map[string]key{
	"allow_duplicate_messages":       {ofBroker, boolean, "a client gets one copy, however many of its filters match", "false"},
	"auth_plugin_deny_special_chars": {ofBroker, boolean, whyPlugin, ""},
	"autosave_interval":              {ofBroker, number, whySave, ""},
	"autosave_on_changes":            {ofBroker, boolean, whySave, ""},
	"check_retain_source":            {ofBroker, boolean, "a retained message stays when its publisher loses the permission; purge it", "false"},
	"clientid_prefixes":              {ofBroker, text, "", ""},
	"connection_messages":            {ofBroker, boolean, whyLog, "true"},
	"include_dir":                    {ofBroker, text, "Mosquitto ignores it in an included file", ""},
	"log_dest":                       {ofBroker, word, whyLog, "stderr"},
	"log_facility":                   {ofBroker, number, whyLog, ""},
	"log_timestamp":                  {ofBroker, boolean, whyLog, "true"},
	"log_timestamp_format":           {ofBroker, text, whyLog, ""},
	"log_type":                       {ofBroker, word, whyLog, ""},
	"max_inflight_bytes":             {ofBroker, number, "mqtt.max_inflight counts messages", "0"},
	"max_inflight_messages":          {ofBroker, number, "", ""},
	"max_keepalive":                  {ofBroker, number, "", ""},
	"max_packet_size":                {ofBroker, number, "", ""},
	"max_queued_bytes":               {ofBroker, number, "", ""},
	"max_queued_messages":            {ofBroker, number, "", ""},
	"memory_limit":                   {ofBroker, number, "see limits.memory, past which messages wait on disk", "0"},
	"message_size_limit":             {ofBroker, number, "", ""},
	"per_listener_settings":          {ofBroker, boolean, "", ""},
	"persistence":                    {ofBroker, boolean, whyState, ""},
	"persistence_file":               {ofBroker, text, whyState, ""},
	"persistence_location":           {ofBroker, text, whyState, ""},
	"persistent_client_expiration":   {ofBroker, word, "", ""},
	"pid_file":                       {ofBroker, text, whyService, ""},
	pluginOption:                     {ofBroker, text, whyPlugin, ""},
	"queue_qos0_messages":            {ofBroker, boolean, "a session keeps no QoS 0 while its client is away", "false"},
	"retain_available":               {ofBroker, boolean, "Bridge always takes retained messages", "true"},
	"retry_interval":                 {ofBroker, word, "Mosquitto ignores it too", ""},
	"set_tcp_nodelay":                {ofBroker, boolean, "Bridge always sets TCP_NODELAY", "true"},
	"sys_interval":                   {ofBroker, number, "", ""},
	"upgrade_outgoing_qos":           {ofBroker, boolean, "a delivery never has a higher QoS than its publish", "false"},
	"user":                           {ofBroker, text, whyService, ""},
	"websockets_headers_size":        {ofBroker, number, whyNoTuning, ""},
	"websockets_log_level":           {ofBroker, number, whyLog, ""},

	"acl_file":                   {ofSecurity, text, "", ""},
	"allow_anonymous":            {ofSecurity, boolean, "", ""},
	"allow_zero_length_clientid": {ofSecurity, boolean, "a client with no id is given one", "true"},
	"auto_id_prefix":             {ofSecurity, text, "an id that Bridge gives starts with auto-", "auto-"},
	"password_file":              {ofSecurity, text, "", ""},
	"plugin":                     {ofSecurity, text, whyPlugin, ""},
	"psk_file":                   {ofSecurity, text, whyPSK, ""},

	"bind_address":             {ofListener, text, "", ""},
	"bind_interface":           {ofListener, text, "", ""},
	"cafile":                   {ofListener, text, "no client of this listener is asked for a certificate", ""},
	"capath":                   {ofListener, text, "tls.client_ca is one file; add the folder's certificates to it", ""},
	"certfile":                 {ofListener, text, "it needs a keyfile", ""},
	"ciphers":                  {ofListener, text, whyCiphers, ""},
	"ciphers_tls1.3":           {ofListener, text, whyCiphers, ""},
	"crlfile":                  {ofListener, text, "no client of this listener is asked for a certificate", ""},
	"dhparamfile":              {ofListener, text, whyCiphers, ""},
	"http_dir":                 {ofListener, text, "Bridge serves no files", ""},
	"keyfile":                  {ofListener, text, "it needs a certfile", ""},
	"listener":                 {ofListener, text, "", ""},
	"max_connections":          {ofListener, number, "limits.connections is one bound for all listeners", "-1"},
	"max_qos":                  {ofListener, number, "Bridge takes every QoS", "2"},
	"max_topic_alias":          {ofListener, number, "Bridge takes 256 aliases", ""},
	"mount_point":              {ofListener, text, "", ""},
	"port":                     {ofListener, number, "", ""},
	"protocol":                 {ofListener, word, "", ""},
	"psk_hint":                 {ofListener, text, whyPSK, ""},
	"require_certificate":      {ofListener, boolean, "this listener has no TLS", "false"},
	"socket_domain":            {ofListener, word, "a listener for every interface takes both IPv4 and IPv6", ""},
	"tls_engine":               {ofListener, text, whyEngine, ""},
	"tls_engine_kpass_sha1":    {ofListener, text, whyEngine, ""},
	"tls_keyform":              {ofListener, text, whyEngine, "pem"},
	"tls_version":              {ofListener, text, whyCiphers, "tlsv1.2"},
	"use_identity_as_username": {ofListener, boolean, "this listener has no TLS", "false"},
	"use_subject_as_username":  {ofListener, boolean, "this listener has no TLS", "false"},
	"use_username_as_clientid": {ofListener, boolean, "", "false"},

	"address":                    {ofBridge, text, "", ""},
	"bridge_alpn":                {ofBridge, text, "this bridge has no TLS", ""},
	"bridge_attempt_unsubscribe": {ofBridge, boolean, "a link ends only the subscriptions that it made", "false"},
	"bridge_bind_address":        {ofBridge, text, "the system chooses a link's own address", ""},
	"bridge_cafile":              {ofBridge, text, "", ""},
	"bridge_capath":              {ofBridge, text, "a link trusts the one file in ca, or else the system's authorities", "/etc/ssl/certs"},
	"bridge_certfile":            {ofBridge, text, "this bridge has no TLS", ""},
	"bridge_identity":            {ofBridge, text, whyPSK, ""},
	"bridge_insecure":            {ofBridge, boolean, "a link always checks the name in the remote's certificate", "false"},
	"bridge_keyfile":             {ofBridge, text, "this bridge has no TLS", ""},
	"bridge_max_packet_size":     {ofBridge, number, "under MQTT 5 a link obeys the size that the remote announces", "0"},
	"bridge_outgoing_retain":     {ofBridge, boolean, "", ""},
	"bridge_protocol_version":    {ofBridge, word, "", ""},
	"bridge_psk":                 {ofBridge, text, whyPSK, ""},
	"bridge_require_ocsp":        {ofBridge, boolean, "a link does not check OCSP", "false"},
	"bridge_tls_version":         {ofBridge, text, whyCiphers, "tlsv1.2"},
	"cleansession":               {ofBridge, boolean, whySession, "false"},
	"connection":                 {ofBridge, word, "", ""},
	"idle_timeout":               {ofBridge, number, whyRetry, ""},
	"keepalive_interval":         {ofBridge, number, "", ""},
	"local_cleansession":         {ofBridge, boolean, whySession, "false"},
	"local_clientid":             {ofBridge, text, "", ""},
	"local_password":             {ofBridge, text, whyLocal, ""},
	"local_username":             {ofBridge, text, whyLocal, ""},
	"notification_topic":         {ofBridge, text, "notifications are off", ""},
	"notifications":              {ofBridge, boolean, "", ""},
	"notifications_local_only":   {ofBridge, boolean, "state_topic would go to both brokers; follow $SYS/events/link/ instead", "false"},
	"remote_clientid":            {ofBridge, text, "", ""},
	"remote_password":            {ofBridge, text, "", ""},
	"remote_username":            {ofBridge, text, "", ""},
	"restart_timeout":            {ofBridge, text, whyRetry, ""},
	"round_robin":                {ofBridge, boolean, "a link stays with the address that lets it in", "true"},
	"start_type":                 {ofBridge, word, whyRetry, "automatic"},
	"threshold":                  {ofBridge, number, whyRetry, ""},
	"topic":                      {ofBridge, text, "", ""},
	"try_private":                {ofBridge, boolean, "a link finds out by itself whether the remote takes the bridge bit", "true"},
}
