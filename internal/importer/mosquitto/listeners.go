package mosquitto

import (
	"cmp"
	"net"
	"net/netip"
	"slices"
	"strconv"
)

const defaultPort = 1883

// A login says how a listener learns a client's user name.
type login uint8

const (
	byPassword login = iota
	byCertificate
	unchecked // it has no password file, so a client is who it says
)

// A listener is one of Mosquitto's, with its security settings wherever they were written.
type listener struct {
	place
	settings, security section

	host string // an IP address, localhost, or empty for every interface
	port uint16

	webSocket, tls   bool
	needsCertificate bool
	login            login
	anonymous        bool
	nameIsID         bool // use_username_as_clientid
}

func (l *listener) address() string { return net.JoinHostPort(l.host, strconv.Itoa(int(l.port))) }

// endpoint returns the listener as a listen key writes it.
func (l *listener) endpoint() string {
	if l.tls {
		return "tls://" + l.address()
	}
	return l.address()
}

func (l *listener) everywhere() bool {
	ip, err := netip.ParseAddr(l.host)
	return l.host == "" || err == nil && ip.IsUnspecified()
}

func (im *Import) translateListeners() error {
	for _, settings := range im.listenerSections() {
		l, err := im.newListener(settings)
		if err != nil {
			return err
		}
		if at, why := im.obstacle(l); why != "" {
			im.note(at, "the listener on port %d is left out: %s", l.port, why)
			for key := range settings {
				settings.take(key)
			}
			continue
		}
		im.listeners = append(im.listeners, l)
		im.translateTLS(l)
		im.noteDifferences(l)
	}
	d := &im.document
	d.MQTT.Listen = endpoints(im.listeners, func(l *listener) bool { return !l.webSocket })
	d.HTTP.Listen = endpoints(im.listeners, func(l *listener) bool { return l.webSocket })
	if len(d.HTTP.Listen) > 0 {
		d.HTTP.AllowedOrigins = "*" // Mosquitto looks at no origin
	}
	if d.TLS.RequireClientCert && slices.ContainsFunc(im.listeners, func(l *listener) bool { return l.tls && !l.needsCertificate }) {
		d.TLS.RequireAt = endpoints(im.listeners, func(l *listener) bool { return l.needsCertificate })
	}
	return nil
}

func endpoints(listeners []*listener, wanted func(*listener) bool) (all addresses) {
	for _, l := range listeners {
		if wanted(l) {
			all = append(all, l.endpoint())
		}
	}
	return all
}

// listenerSections returns the default listener's too, if it has an address or is the only one.
func (im *Import) listenerSections() []section {
	c := im.conf
	if len(c.listeners) == 0 || c.defaultListener.peek("port") != nil || c.defaultListener.peek("bind_address") != nil {
		return append([]section{c.defaultListener}, c.listeners...)
	}
	for key := range c.defaultListener {
		if s := c.defaultListener.take(key); s.value != keys[key].harmless {
			im.note(s.place, "%s is left out: it stands before the listener lines of its file, so it applies to none of them; "+
				"if clients use the listener that Mosquitto may open for it, add port %d", key, defaultPort)
		}
	}
	return c.listeners
}

func (im *Import) newListener(settings section) (*listener, error) {
	l := &listener{place: place{file: im.conf.file}, settings: settings, security: im.conf.securityOf(settings)}
	localOnly, err := l.parseAddress()
	if err != nil {
		return nil, err
	}
	switch protocol := settings.take("protocol"); protocol.text() {
	case "", "mqtt":
	case "websockets":
		l.webSocket = true
	default:
		return nil, protocol.errorf("protocol must be mqtt or websockets")
	}
	l.tls = settings.peek("certfile") != nil && settings.peek("keyfile") != nil
	l.needsCertificate = l.tls && settings.take("require_certificate").on()
	allowed := l.security.take("allow_anonymous")
	l.anonymous = allowed.on() || allowed == nil && localOnly
	switch {
	case l.tls && settings.take("use_identity_as_username").on():
		l.login, l.anonymous = byCertificate, false
	case l.security.peek("password_file") == nil && l.anonymous:
		l.login = unchecked
	}
	l.nameIsID = settings.take("use_username_as_clientid").on()
	l.anonymous = l.anonymous && !l.nameIsID
	return l, nil
}

// parseAddress reports whether no address is given, so that Mosquitto serves only its own machine.
func (l *listener) parseAddress() (localOnly bool, err error) {
	port := strconv.Itoa(defaultPort)
	line, portLine, hostLine := l.settings.take("listener"), l.settings.take("port"), l.settings.take("bind_address")
	switch {
	case line != nil:
		given := append(arguments(line.value), "")
		l.place, port, l.host = line.place, given[0], given[1]
	case portLine != nil || hostLine != nil:
		l.place, port, l.host = cmp.Or(portLine, hostLine).place, cmp.Or(portLine.text(), port), hostLine.text()
	default:
		l.host, localOnly = "localhost", true
	}
	n, err := strconv.ParseUint(port, 10, 16)
	if err != nil {
		return false, l.errorf("%.20q is no port from 0 to 65535", port)
	}
	l.port = uint16(n)
	return localOnly, nil
}

// obstacle says why Bridge cannot serve a listener without letting in more than Mosquitto did, or at all.
func (im *Import) obstacle(l *listener) (at place, why string) {
	for _, o := range []struct {
		in      section
		key     string
		applies bool
		why     string
	}{
		{im.conf.broker, "clientid_prefixes", true, "Bridge cannot refuse a client by its id; use logins, remove this line, and import again"},
		{l.security, "plugin", true, "a plugin decides who may do what, and Bridge loads none; see auth.http and auth.jwt"},
		{l.settings, "psk_hint", true, whyPSK},
		{l.settings, "mount_point", true, "Bridge has no mount points, so its clients would reach the others' topics"},
		{l.settings, "bind_interface", true, "Bridge binds to addresses; give the interface's on the listener line instead"},
		{l.settings, "tls_engine", l.tls, whyEngine},
		{l.settings, "crlfile", l.needsCertificate, "Bridge reads no revocation list, so revoked certificates would get in"},
		{l.settings, "use_subject_as_username", l.tls && l.login != byCertificate, "Bridge names a user by the common name, and not by the whole subject"},
	} {
		if s := o.in.peek(o.key); s != nil && s.value != "false" && o.applies {
			return o.in.take(o.key).place, o.why
		}
	}
	return l.place, cmp.Or(im.addressObstacle(l), im.loginObstacle(l))
}

func (im *Import) addressObstacle(l *listener) string {
	ip, err := netip.ParseAddr(l.host)
	overlaps := func(other *listener) bool {
		return other.port == l.port && (other.host == l.host || other.everywhere() || l.everywhere())
	}
	switch {
	case l.port == 0:
		return "Bridge does not listen on Unix sockets"
	case l.host != "" && l.host != "localhost" && (err != nil || ip.Zone() != ""):
		return "permissions tell listeners by their IP address; write that in place of the name"
	case slices.ContainsFunc(im.listeners, overlaps):
		return "an earlier listener has its address, in both IPv4 and IPv6"
	}
	return ""
}

func (im *Import) loginObstacle(l *listener) string {
	authority, first := im.conf.path(l.settings.peek("cafile")), im.document.TLS.ClientCA
	switch {
	case l.login == byCertificate && !l.needsCertificate:
		return "use_identity_as_username without require_certificate lets nobody in"
	case l.login == byPassword && l.security.peek("password_file") == nil:
		return "with neither a password_file nor allow_anonymous true, Mosquitto 2 lets nobody in"
	case l.needsCertificate && authority == "":
		return "tls.client_ca is one file; put the authorities into a cafile"
	case l.needsCertificate && first != "" && first != authority:
		return "Bridge has one tls.client_ca, and an earlier listener trusts another cafile"
	}
	return ""
}

func (im *Import) translateTLS(l *listener) {
	if !l.tls {
		return
	}
	t, certificate := &im.document.TLS, l.settings.take("certfile")
	cert, key := im.conf.path(certificate), im.conf.path(l.settings.take("keyfile"))
	if t.Cert == "" {
		t.Cert, t.Key = cert, key
	} else if t.Cert != cert {
		im.note(certificate.place, "certfile is left out: Bridge has one certificate, so this listener shows %s", t.Cert)
	}
	if l.needsCertificate {
		t.ClientCA, t.RequireClientCert = im.conf.path(l.settings.take("cafile")), true
	}
}

func (im *Import) noteDifferences(l *listener) {
	if l.host != "" && l.everywhere() {
		im.note(l.place, "Bridge takes both IPv4 and IPv6 on %s; name an interface's address if only one may reach it", l.address())
	}
	if l.webSocket {
		im.note(l.settings.peek("protocol").place, "this is now the http listener, where the same logins reach the same topics over HTTP, STOMP and XMPP too")
	}
	if l.nameIsID {
		im.note(l.settings.peek("use_username_as_clientid").place,
			"a client keeps the id that it sends, so it resumes its session only if that is its user name; %%c in patterns has become {user}")
	}
}
