package mosquitto

import (
	"crypto/sha512"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"bridge/core"
	"bridge/internal/auth"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func hashOf(password string) string {
	const salt = "twelve bytes"
	sum := sha512.Sum512([]byte(password + salt))
	return "$6$" + base64.StdEncoding.EncodeToString([]byte(salt)) + "$" + base64.StdEncoding.EncodeToString(sum[:])
}

// files are the content of an installation by name. Its configuration is conf.
type files map[string]string

func (f files) write(t testing.TB) (dir string) {
	dir = t.TempDir()
	for name, content := range f {
		check(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		check(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	if strings.Contains(f["conf"], "cert.pem") {
		_, err := auth.SelfSigned(dir, []string{"localhost"})
		check(t, err)
	}
	return dir
}

func (f files) read(t testing.TB) (*Import, error) { return Read(filepath.Join(f.write(t), "conf")) }

func (f files) translate(t testing.TB) *Import {
	t.Helper()
	im, err := f.read(t)
	check(t, err)
	if _, err := im.Check(); err != nil {
		t.Fatalf("%v\n%s", err, im.YAML())
	}
	return im
}

func directoryOf(t *testing.T, im *Import) *auth.Directory {
	c, err := im.Check()
	check(t, err)
	policy, err := c.Policy()
	check(t, err)
	a := auth.New(policy, slog.New(slog.DiscardHandler))
	t.Cleanup(a.Close)
	return a.NewDirectory()
}

func at(port uint16) netip.AddrPort {
	return netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), port)
}

func expectNotes(t *testing.T, im *Import, want ...string) {
	t.Helper()
	var got []string
	for _, n := range im.Notes() {
		n.File = filepath.Base(n.File)
		got = append(got, n.String())
	}
	if !slices.EqualFunc(got, want, strings.HasPrefix) {
		t.Errorf("got the notes\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func expectYAML(t *testing.T, im *Import, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(string(im.YAML()), part) {
			t.Errorf("%q is not in\n%s", part, im.YAML())
		}
	}
}

const tlsLines = "certfile cert.pem\nkeyfile key.pem\ncafile cert.pem\nrequire_certificate true\n"

func TestWithNoListenerOnlyThisMachineIsServed(t *testing.T) {
	im := files{"conf": "pid_file /run/m.pid\nlog_dest stderr\n"}.translate(t)
	expectYAML(t, im, "listen: ['localhost:1883']", "any_password:", "stomp: {listen: off}", "admin: {listen: off}")
	expectNotes(t, im, "conf:1: pid_file is left out")
}

func TestAListenerIsLeftOutIfItsRestrictionHasNoEquivalent(t *testing.T) {
	for _, lines := range []string{
		"mount_point a/", "plugin dynsec.so", "psk_hint h", "bind_interface eth0", "clientid_prefixes secret-", "allow_anonymous false",
		tlsLines + "crlfile crl.pem", tlsLines + "use_subject_as_username true",
		"certfile cert.pem\nkeyfile key.pem\nuse_identity_as_username true",
		"certfile cert.pem\nkeyfile key.pem\ncapath certs\nrequire_certificate true",
	} {
		im := files{"conf": "listener 1883\nallow_anonymous true\n" + lines}.translate(t)
		expectYAML(t, im, "mqtt:\n  listen: off")
		if notes := fmt.Sprint(im.Notes()); !strings.Contains(notes, "the listener on port 1883 is left out") {
			t.Errorf("%s: %s", lines, notes)
		}
	}
}

func TestIncludedFilesComeInMosquittosOrderAndStartAtTheDefaultListener(t *testing.T) {
	im := files{
		"conf":       "allow_anonymous true\ninclude_dir d\n",
		"d/B.conf":   "max_keepalive 2\nlistener 2 127.0.0.1 # why\ninclude_dir d\n",
		"d/a.conf":   "max_keepalive 1\nlistener 1 ::1\n",
		"d/c.conf":   "protocol websockets\n",
		"d/x.conf~":  "nonsense",
		"d/x.CONFIG": "nonsense",
	}.translate(t)
	expectYAML(t, im, "listen: ['[::1]:1', '127.0.0.1:2']", "max_keepalive: 2s")
	expectNotes(t, im, "B.conf:3: include_dir is left out", "c.conf:1: protocol is left out")
}

func TestMistakesNameTheirLine(t *testing.T) {
	const guarded = "listener 1\nallow_anonymous true\nacl_file acl\n"
	for want, f := range map[string]files{
		`conf:2: "listener_allow_anonymous" is no key`: {"conf": "listener 1\nlistener_allow_anonymous false"},
		"conf:1: allow_anonymous must be true or":      {"conf": "allow_anonymous yes"},
		`conf:1: "70000" is no port`:                   {"conf": "listener 70000"},
		"conf:1: topic needs a connection":             {"conf": "topic a"},
		"conf:2: per_listener_settings must come":      {"conf": "acl_file a\nper_listener_settings true"},
		"conf:2: acl_file is given twice":              {"conf": "acl_file a\nacl_file b"},
		"conf:3: open ":                                {"conf": guarded},
		`acl:2: "my" is none of read`:                  {"conf": guarded, "acl": "user a\ntopic my topic"},
		"acl:1: invalid":                               {"conf": guarded, "acl": "topic read a/#/b"},
		"end in CR alone":                              {"conf": "# a\rlistener 1\r"},
	} {
		if _, err := f.read(t); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestUsersThatCannotCarryOverAreNamedWithoutTheirSecrets(t *testing.T) {
	im := files{
		"conf": "\ufefflistener 1883\r\npassword_file passwd\r\nacl_file acl\r\n",
		"passwd": fmt.Sprintf("ann:%s\r\nAnn:%[1]s\nplain:hunter2\nhunter2\ntwice:%[1]s\ntwice:%s\n spaced : %[1]s \n",
			hashOf("a"), hashOf("b")),
		"acl": "topic read anonymous\nuser gone\ntopic #\nuser ann\ntopic read\ta\ntopic $queue/a\n",
	}.translate(t)
	expectNotes(t, im, "acl:1: the line is left out", `acl:2: the lines of user "gone"`, "acl:5: the line is left out", "acl:6: the line is left out",
		`passwd:2: user "Ann" is left out`, `passwd:3: user "plain" is left out`, "passwd:4: the line is left out",
		`passwd:5: user "twice" is left out`, `passwd:6: user "twice" is left out`)
	expectYAML(t, im, "{name: ann, ", "{name: spaced, ")
	if all := fmt.Sprint(im.Notes(), string(im.YAML())); strings.Contains(all, "hunter2") {
		t.Error(all)
	}
}

func TestEachListenerTakesOnlyItsOwnLogins(t *testing.T) {
	d := directoryOf(t, files{
		"conf": "per_listener_settings true\nlistener 1\npassword_file one\nlistener 2\npassword_file two\n" +
			"listener 3\n" + tlsLines + "use_identity_as_username true\nlistener 4\n" + tlsLines + "password_file one\n",
		"one": "ann:" + hashOf("a") + "\nbob:" + hashOf("b"),
		"two": "ann:" + hashOf("other"),
	}.translate(t))
	certificate := &x509.Certificate{Subject: pkix.Name{CommonName: "dev"}, DNSNames: []string{"bob"}}
	for i, c := range []struct {
		core.Credentials
		want string
	}{
		{core.Credentials{Listener: at(1), User: "ann", Password: "a"}, "ann"},
		{core.Credentials{Listener: at(2), User: "ann", Password: "a"}, ""},
		{core.Credentials{Listener: at(2), User: "bob", Password: "b"}, ""},
		{core.Credentials{Listener: at(3), User: "bob", Password: "b"}, ""},
		{core.Credentials{Listener: at(3), User: "bob", Password: "b", Certificate: certificate}, "dev"},
		{core.Credentials{Listener: at(4), User: "bob", Certificate: certificate}, ""},
		{core.Credentials{Listener: at(4), User: "bob", Password: "b", Certificate: certificate}, "bob"},
	} {
		if user, err := d.Login(c.Credentials); user.Name != c.want || (err == nil) != (c.want != "") {
			t.Errorf("case %d: got %q and %v, want %q", i, user.Name, err, c.want)
		}
	}
}

func TestACertificateIsNoPasswordWhereMosquittoAskedForBoth(t *testing.T) {
	d := directoryOf(t, files{"conf": "listener 1\n" + tlsLines + "password_file passwd\n", "passwd": "ann:" + hashOf("a")}.translate(t))
	if _, err := d.Login(core.Credentials{Listener: at(1), Certificate: &x509.Certificate{Subject: pkix.Name{CommonName: "ann"}}}); err == nil {
		t.Error("the certificate alone logs in")
	}
}

func TestPermissionsFollowMosquittosOrder(t *testing.T) {
	d := directoryOf(t, files{
		"conf":   "listener 1\npassword_file passwd\nacl_file acl\n",
		"passwd": "ann:" + hashOf("a") + "\nbob:" + hashOf("b"),
		"acl": "pattern deny d/+/key\npattern d/%u/#\npattern deny d/%u/{x}y/z\npattern {user}/%c\n" +
			"user ann\ntopic read d/#\ntopic deny d/ann/own\ntopic read $SYS/#\ntopic read ${HOME}/%u\n",
	}.translate(t))
	for question, want := range map[string]bool{
		"ann d/bob/key": true, "bob d/bob/key": false, "bob d/bob/x": true, "ann d/ann/own": false, "bob d/bob/{x}y/z": false, "bob bob/id": false,
		"ann $SYS/broker/uptime": true, "ann $SYS/events/client/connected": false, "ann ${HOME}/%u": true, "ann ${HOME}/ann": false,
	} {
		user, topic := cutWord(question)
		if got := d.Allows(core.Identity{Name: user, Client: "id", Listener: at(1)}, core.ActionSubscribe, core.TopicAddress(topic)); got != want {
			t.Errorf("%s: got %t", question, got)
		}
	}
}

const bridgeLines = "connection to:cloud\naddress a.example.org:8883 ::1:1884 b.example.org # spare\nclientid site1\nusername u\npassword p#${x} y\n" +
	"bridge_protocol_version mqttv50\ntopic # both 2 local/ remote/\ntopic \"\" in 0 here there\ntopic $queue/q\ncleansession true\n"

func TestBridgesBecomeLinks(t *testing.T) {
	im := files{"conf": bridgeLines + "connection psk\naddress c\ntopic t\nbridge_psk 00\n"}.translate(t)
	expectYAML(t, im, "name: to-cloud", "url: ['mqtt://a.example.org:8883', 'mqtt://[::1]:1884', 'mqtt://b.example.org:1883']",
		"state_topic: $SYS/broker/connection/site1/state", "- {local: local/#, remote: remote/#}", "- {local: here, remote: there, qos: 0}")
	expectNotes(t, im, "conf:7: a link uses QoS 1", "conf:9: topic is left out", "conf:10: cleansession is left out", "conf:11: the bridge is left out")
	if c, _ := im.Check(); len(c.Links) != 1 || c.Links[0].Password != "p#${x} y" {
		t.Errorf("%+v", c.Links)
	}
}

const limitLines = "listener 1\nallow_anonymous true\nmax_connections 9\nmax_queued_messages 50\npersistent_client_expiration 2w\n" +
	"message_size_limit 268435455\nmax_inflight_messages 0\nsys_interval 60\n"

func TestLimitsThatWereSetCarryOver(t *testing.T) {
	expectYAML(t, files{"conf": limitLines}.translate(t),
		"connections: 9", "{match: 'mqtt:*', max_messages: 50}", "session_expiry: 14d", "message_size: 268435455", "max_inflight: 65535", "sys_interval: 1m")
}

// fuzzFile requires that whatever is read without an error gives a configuration that the broker takes.
func fuzzFile(f *testing.F, name string, seeds ...string) {
	for _, seed := range seeds {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, content string) {
		all := files{"conf": "listener 1\nallow_anonymous true\npassword_file passwd\nacl_file acl\n", "passwd": "ann:" + hashOf("a"), "acl": ""}
		all[name] = content
		if name == "conf" && (strings.Contains(content, "file") || strings.Contains(content, "include_dir")) {
			return // it would name files of this machine
		}
		im, err := all.read(t)
		if err != nil {
			return
		}
		if _, err := im.Check(); err != nil {
			t.Fatalf("%v\n%s", err, im.YAML())
		}
	})
}

func FuzzConf(f *testing.F) {
	fuzzFile(f, "conf", bridgeLines, limitLines, "port 1\nbind_address ::\nprotocol websockets\nallow_anonymous 1\nlistener 0 /s")
}

func FuzzPasswords(f *testing.F) {
	fuzzFile(f, "passwd", "a:"+hashOf("a")+"\nnull:"+hashOf("b")+"\n<<:"+hashOf("b")+"\n\u00a0:"+hashOf("b"))
}

func FuzzACL(f *testing.F) {
	fuzzFile(f, "acl", "topic a/#\npattern deny %c/+/{a}\npattern read $%u\nuser ann\ntopic write a b\ntopic ~\ntopic $$${\ntopic \u00a0")
}
