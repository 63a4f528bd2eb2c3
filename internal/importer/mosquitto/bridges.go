package mosquitto

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"bridge/internal/link"
	"bridge/mapping"
)

const (
	defaultBridgeKeepAlive = 60 // seconds, as is the least
	leastBridgeKeepAlive   = 5
)

var notInLinkName = regexp.MustCompile(`[^\pL\pN_.-]`)

func (im *Import) translateBridges() error {
	for _, settings := range im.conf.bridges {
		l, err := im.newLink(settings)
		if err != nil {
			return err
		}
		if why := im.linkObstacle(l, settings); why != "" {
			im.note(settings.peek("connection").place, "the bridge is left out: %s", why)
			for key := range settings {
				settings.take(key)
			}
			continue
		}
		im.links = append(im.links, l)
	}
	im.document.Links = im.links
	return nil
}

func (im *Import) newLink(settings section) (*linkEntry, error) {
	connection, address := settings.take("connection"), settings.take("address")
	if address == nil || settings.peek("topic") == nil {
		return nil, connection.errorf("a connection needs an address and a topic")
	}
	l := &linkEntry{
		Name:     notInLinkName.ReplaceAllString(connection.value, "-"),
		Username: settings.take("remote_username").text(), Password: settings.take("remote_password").text(),
		KeepAlive: seconds(max(cmp.Or(settings.take("keepalive_interval").number(), defaultBridgeKeepAlive), leastBridgeKeepAlive)),
	}
	l.identify(settings)
	scheme := "mqtt://"
	if settings.peek("bridge_cafile") != nil || settings.peek("bridge_capath") != nil {
		scheme, l.ALPN = "mqtts://", settings.take("bridge_alpn").text()
		l.CA = im.conf.path(settings.take("bridge_cafile"))
		l.Cert, l.Key = im.conf.path(settings.take("bridge_certfile")), im.conf.path(settings.take("bridge_keyfile"))
	}
	for _, a := range arguments(address.value) {
		host, port := a, strconv.Itoa(defaultPort)
		if colon := strings.LastIndex(a, ":"); colon >= 0 {
			host, port = a[:colon], a[colon+1:]
		}
		l.URL = append(l.URL, scheme+net.JoinHostPort(strings.Trim(host, "[]"), port))
	}
	if err := im.translateVersion(l, settings.take("bridge_protocol_version")); err != nil {
		return nil, err
	}
	settings.take("topic")
	retain := settings.take("bridge_outgoing_retain").text() != "false"
	for _, s := range settings["topic"] {
		if err := im.addMapping(l, s, retain); err != nil {
			return nil, err
		}
	}
	im.translateNotifications(l, settings, retain)
	return l, nil
}

// identify gives the link the bridge's client id, so that it resumes the bridge's session on the remote.
func (l *linkEntry) identify(settings section) {
	name, local, remote := settings.peek("connection").value, settings.take("local_clientid").text(), settings.take("remote_clientid").text()
	host, _ := os.Hostname() // without one the id is still valid
	l.ClientID = cmp.Or(remote, host+"."+name)
	l.ownsSession = func(client string) bool {
		if local == "" && remote == "" { // the host's name is in it, and Mosquitto may have run on another
			return strings.HasPrefix(client, "local.") && strings.HasSuffix(client, "."+name)
		}
		return client == cmp.Or(local, "local."+remote)
	}
}

func (im *Import) translateVersion(l *linkEntry, s *setting) error {
	switch s.text() {
	case "":
	case "mqttv50":
		l.Version = "5"
	case "mqttv311":
		l.Version = "3.1.1"
	case "mqttv31":
		l.Version = "3.1.1"
		im.note(s.place, "a link does not speak MQTT 3.1, so this one uses 3.1.1")
	default:
		return s.errorf("bridge_protocol_version must be mqttv31, mqttv311 or mqttv50")
	}
	return nil
}

func (im *Import) translateNotifications(l *linkEntry, settings section, retain bool) {
	notifications := settings.take("notifications")
	if notifications.text() == "false" || settings.peek("notifications_local_only").on() {
		return
	}
	topic := settings.take("notification_topic")
	at := cmp.Or(topic, notifications, settings.peek("connection")).place
	if !retain {
		im.note(at, "notifications are left out: a state_topic is retained, and bridge_outgoing_retain is false")
		return
	}
	state := cmp.Or(topic.text(), "$SYS/broker/connection/"+l.ClientID+"/state")
	trial := trialLink()
	trial.StateTopic, trial.Out = state, []link.Mapping{{Local: "#"}}
	if err := trial.Check(); err != nil {
		im.note(at, "notifications are left out: %v", err)
		return
	}
	l.StateTopic = state
}

// addMapping translates: topic PATTERN [[[out | in | both] QOS] LOCAL-PREFIX REMOTE-PREFIX].
func (im *Import) addMapping(l *linkEntry, s *setting, retain bool) error {
	given := make([]string, 5)
	copy(given, arguments(s.value))
	for i := range given {
		if given[i] == `""` {
			given[i] = ""
		}
	}
	pattern, direction, qos := given[0], strings.ToLower(cmp.Or(given[1], "out")), cmp.Or(given[2], "0")
	if !slices.Contains([]string{"out", "in", "both"}, direction) || !slices.Contains([]string{"0", "1", "2"}, qos) {
		return s.errorf("write topic PATTERN, then out, in or both, then a QoS from 0 to 2, and then the prefixes")
	}
	m := mappingEntry{Local: given[3] + pattern, Remote: given[4] + pattern}
	if m.Local == "" || m.Remote == "" {
		return s.errorf("an empty pattern needs both prefixes")
	}
	if namesQueue(m.Local) || namesQueue(m.Remote) {
		im.note(s.place, "topic is left out: in a link, its name would mean a queue or another topic")
		return nil
	}
	if m.Remote == m.Local {
		m.Remote = ""
	}
	if qos == "0" {
		m.QoS = new(0)
	}
	if qos == "2" {
		im.note(s.place, "a link uses QoS 1 in place of 2, so a message may arrive twice after a broken connection")
	}
	if direction != "out" {
		im.tryMapping(l, &l.In, m, s)
	}
	if !retain {
		m.Retain = new(false)
	}
	if direction != "in" {
		im.tryMapping(l, &l.Out, m, s)
	}
	return nil
}

func namesQueue(side string) bool {
	return mapping.ParsePath(side).Queue || strings.HasPrefix(side, "queue:") || strings.HasPrefix(side, "topic:")
}

// tryMapping appends m to one of the link's two lists, if the link takes it there.
func (im *Import) tryMapping(l *linkEntry, list *[]mappingEntry, m mappingEntry, s *setting) {
	*list = append(*list, m)
	trial := trialLink()
	trial.Out, trial.In = mappings(l.Out), mappings(l.In)
	if err := trial.Check(); err != nil {
		*list = (*list)[:len(*list)-1]
		im.note(s.place, "topic is left out: %v", err)
	}
}

// trialLink returns a link that is right so far, to try one more key on.
func trialLink() link.Config { return link.Config{Name: "trial", URLs: []string{"mqtt://localhost"}} }

func mappings(entries []mappingEntry) (all []link.Mapping) {
	for _, m := range entries {
		all = append(all, link.Mapping{Local: m.Local, Remote: m.Remote})
	}
	return all
}

// linkObstacle says why a link cannot stand in the configuration. Its files are left to the final check, since they can be put there later.
func (im *Import) linkObstacle(l *linkEntry, settings section) string {
	if settings.peek("bridge_psk") != nil {
		return whyPSK
	}
	if settings.peek("bridge_require_ocsp").on() {
		return "a link does not check OCSP, so it would trust a revoked certificate"
	}
	if slices.ContainsFunc(im.links, func(other *linkEntry) bool { return other.Name == l.Name }) {
		return fmt.Sprintf("an earlier link is named %s", l.Name)
	}
	trial := link.Config{
		Name: l.Name, URLs: l.URL, Username: l.Username, Password: l.Password, ClientID: l.ClientID,
		Out: mappings(l.Out), In: mappings(l.In),
	}
	if err := trial.Check(); err != nil {
		return strings.ReplaceAll(err.Error(), "\n", "; ")
	}
	return ""
}
