package host

import (
	"crypto"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"slices"
	"strings"

	"bridge/core"
	"bridge/internal/transport"
	"bridge/internal/xmlstream"
	"bridge/mapping"
	"bridge/xmpp/internal/stanza"
)

const (
	saslSpace     = "urn:ietf:params:xml:ns:xmpp-sasl"
	loginAttempts = 5
)

// A saslError is a condition of RFC 6120, section 6.5. The client may try again after one.
type saslError string

func (f saslError) Error() string { return string(f) }

const (
	errNotAuthorized saslError = "not-authorized"
	errMalformed     saslError = "malformed-request"
)

// An account is who a client has proved to be.
type account struct {
	user  core.Identity
	jid   stanza.JID // bare
	guest bool
}

// mechanisms returns the ways to log in, best first. With users, a password
// goes over TLS alone, and so does SCRAM wherever STARTTLS can be had.
func (st *stream) mechanisms() (names []string) {
	users, encrypted := st.host.Users, transport.Encrypted(st.conn)
	if transport.Certificate(st.conn) != nil {
		names = append(names, "EXTERNAL")
	}
	if !users.Open() && !st.canStartTLS() && (!encrypted || users.OffersSCRAM()) {
		names = append(names, "SCRAM-SHA-256", "SCRAM-SHA-1")
	}
	if users.Open() || encrypted {
		names = append(names, "PLAIN")
	}
	if users.Open() || users.Anonymous(st.credentials().Listener) {
		names = append(names, "ANONYMOUS")
	}
	return names
}

func (st *stream) loginFeatures() (features xmlstream.XML) {
	var offered, required xmlstream.XML = "", "<required/>"
	for _, name := range st.mechanisms() {
		offered, required = offered+xmlstream.Format("<mechanism>%s</mechanism>", name), ""
	}
	if st.canStartTLS() {
		features = "<starttls xmlns='" + tlsSpace + "'>" + required + "</starttls>"
	}
	if offered != "" {
		features += "<mechanisms xmlns='" + saslSpace + "'>" + offered + "</mechanisms>"
	}
	return features
}

func (st *stream) authenticate() (account, error) {
	if err := st.open(st.loginFeatures); err != nil {
		return account{}, err
	}
	for range loginAttempts {
		e, err := st.next(loginLimits)
		switch {
		case err != nil:
			return account{}, err
		case e.Is(tlsSpace, "starttls") && st.canStartTLS():
			if err := st.startTLS(); err != nil {
				return account{}, err
			}
			return st.authenticate()
		case !e.Is(saslSpace, "auth"):
			return account{}, &xmlstream.StreamError{Condition: "not-authorized", Text: "log in first"}
		}
		a, outcome, err := st.exchange(e)
		failure, failed := errors.AsType[saslError](err)
		if !failed {
			if err == nil {
				err = st.write(saslElement("success", outcome))
			}
			return a, err
		}
		st.host.Log.Info("login failed", "protocol", "xmpp", "user", transport.Excerpt(st.claimed), "remote", st.conn.RemoteAddr().String(), "reason", failure)
		st.reportRefusal(failure)
		if err := st.write("<failure xmlns='" + saslSpace + "'><" + xmlstream.XML(failure) + "/></failure>"); err != nil {
			return account{}, err
		}
	}
	return account{}, &xmlstream.StreamError{Condition: "policy-violation", Text: "too many failed logins"}
}

// exchange runs the mechanism that auth asks for. The outcome goes out with the success.
func (st *stream) exchange(auth *xmlstream.Element) (a account, outcome string, err error) {
	mechanism := auth.Attr("mechanism")
	if !slices.Contains(st.mechanisms(), mechanism) {
		if mechanism == "PLAIN" || strings.HasPrefix(mechanism, "SCRAM-") && st.canStartTLS() {
			return a, "", saslError("encryption-required")
		}
		return a, "", saslError("invalid-mechanism")
	}
	first, err := saslData(auth)
	if auth.Text() == "" && mechanism != "ANONYMOUS" {
		first, err = st.challenge("")
	}
	if err != nil {
		return a, "", err
	}
	switch mechanism {
	case "SCRAM-SHA-256":
		return st.scram(crypto.SHA256, first)
	case "SCRAM-SHA-1":
		return st.scram(crypto.SHA1, first)
	case "PLAIN":
		a, err = st.plain(first)
	case "EXTERNAL":
		a, err = st.check(st.credentials(), first)
	default:
		a, err = st.check(st.withoutCertificate(), "")
	}
	return a, "", err
}

func (st *stream) plain(message string) (account, error) {
	parts := strings.Split(message, "\x00")
	if len(parts) != 3 || parts[1] == "" {
		return account{}, errMalformed
	}
	c := st.credentials()
	c.User, c.Password = st.host.userNamed(parts[1]), parts[2]
	return st.check(c, parts[0])
}

func (st *stream) credentials() core.Credentials { return transport.Credentials("xmpp", st.conn) }

func (st *stream) withoutCertificate() core.Credentials {
	c := st.credentials()
	c.Certificate = nil
	return c
}

func (st *stream) check(c core.Credentials, actAs string) (account, error) {
	st.claimed = c.User
	user, err := st.host.Auth.Login(c)
	if err != nil {
		return account{}, loginFailure(err)
	}
	return st.host.account(user, actAs)
}

// loginFailure keeps an outage from looking like a wrong password.
func loginFailure(err error) saslError {
	if errors.Is(err, core.ErrDenied) {
		return errNotAuthorized
	}
	return "temporary-auth-failure"
}

// userNamed returns the user that a client means by a name, which is a JID's local part.
func (h *Host) userNamed(name string) string {
	name = strings.TrimSuffix(name, "@"+h.Domain.Domain)
	for _, spelling := range []string{name, mapping.UnescapeLocalPart(name)} {
		if user, ok := h.Users.Named(spelling); ok {
			return user
		}
	}
	return strings.ToLower(mapping.UnescapeLocalPart(name))
}

// account returns a user's account. The anonymous user gets a new one each time.
func (h *Host) account(user core.Identity, actAs string) (account, error) {
	if user.Name == "" {
		return account{user: user, guest: true, jid: stanza.JID{Local: "guest-" + strings.ToLower(rand.Text()), Domain: h.Domain.Domain}}, nil
	}
	jid, err := stanza.Account(user.Name, h.Domain)
	if err != nil {
		return account{}, errNotAuthorized
	}
	if asked, _ := stanza.ParseJID(actAs); actAs != "" && actAs != user.Name && asked != jid {
		return account{}, saslError("invalid-authzid")
	}
	return account{user: user, jid: jid}, nil
}

func (st *stream) challenge(data string) (response string, err error) {
	if err := st.write(saslElement("challenge", data)); err != nil {
		return "", err
	}
	switch e, err := st.next(loginLimits); {
	case err != nil:
		return "", err
	case e.Is(saslSpace, "abort"):
		return "", saslError("aborted")
	case !e.Is(saslSpace, "response"):
		return "", errMalformed
	default:
		return saslData(e)
	}
}

func saslElement(name xmlstream.XML, data string) xmlstream.XML {
	return xmlstream.Format("<%s xmlns='"+saslSpace+"'>%s</%[1]s>", name, base64.StdEncoding.EncodeToString([]byte(data)))
}

func saslData(e *xmlstream.Element) (string, error) {
	text := strings.TrimSpace(e.Text())
	if text == "=" {
		return "", nil
	}
	data, err := base64.StdEncoding.DecodeString(text)
	if err != nil {
		return "", saslError("incorrect-encoding")
	}
	return string(data), nil
}
