package operator

import (
	"crypto/ed25519"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

// An issuer signs tokens, as an identity provider does.
type issuer struct {
	id  string
	key ed25519.PrivateKey
}

func newIssuer(id string) issuer {
	_, key, _ := ed25519.GenerateKey(nil)
	return issuer{id, key}
}

func (i issuer) jwks() string {
	return fmt.Sprintf(`{"keys": [{"kty": "OKP", "crv": "Ed25519", "kid": %q, "x": %q}]}`,
		i.id, base64.RawURLEncoding.EncodeToString(i.key.Public().(ed25519.PublicKey)))
}

// token returns one for the device "outsider", with some claims changed. A nil value removes its claim.
func (i issuer) token(changes jwt.MapClaims) string {
	claims := jwt.MapClaims{"sub": "outsider", "iss": "id", "aud": "bridge", "roles": []string{"device", "unknown"}, "exp": time.Now().Add(time.Hour).Unix()}
	for name, value := range changes {
		if claims[name] = value; value == nil {
			delete(claims, name)
		}
	}
	token := jwt.NewWithClaims(jwt.SigningMethodEdDSA, claims)
	token.Header["kid"] = i.id
	signed, _ := token.SignedString(i.key)
	return signed
}

func withSecret(secret string) peer.Options {
	return peer.Options{Name: "c1", User: "outsider", Password: secret}
}

// mustBeUnavailable holds that no protocol calls an outage a wrong password.
func mustBeUnavailable(t *testing.T, b *harness.Broker, secret string) {
	t.Helper()
	connect := fmt.Sprintf("\x00\x04MQTT\x04\xc2\x00\x00\x00\x01c\x00\x08outsider%s%s", []byte{byte(len(secret) >> 8), byte(len(secret))}, secret)
	peer.Say(t, b, "mqtt", string(binary.AppendUvarint([]byte{0x10}, uint64(len(connect))))+connect).Hear(t, "\x20\x02\x00\x03")
	peer.Say(t, b, "stomp", "CONNECT\nlogin:outsider\npasscode:"+secret+"\n\n\x00").Hear(t, "unavailable")
	secureXMPP(t, b, trusting(t, b.CertFile())).sasl("auth", "mechanism='PLAIN'", []byte("\x00outsider\x00"+secret)).await("temporary-auth-failure")
	for _, url := range []string{b.URL("http") + "/topics/public/a", b.URL("admin") + "/api/v1/me"} {
		if status, _ := request(t, "GET", url, "Authorization", "Bearer "+secret); status != http.StatusServiceUnavailable {
			t.Errorf("%s: %d", url, status)
		}
	}
}

func mustWorkEverywhere(t *testing.T, b *harness.Broker, secret string) {
	t.Helper()
	for _, p := range peer.Protocols {
		peer.Check(t, attempt(b, p, withSecret(secret), publishing(note("fleet/all"))))
		mustRefuse(t, "what no role allows", attempt(b, p, withSecret(secret), subscribing(peer.Topic("payroll"))))
	}
	if _, me := request(t, "GET", b.URL("admin")+"/api/v1/me", "Authorization", "Bearer "+secret); !strings.Contains(me, `"user":"outsider","admin":false`) {
		t.Errorf("a bearer is %s", me)
	}
}

func TestTokenLogsInOnEveryProtocolUntilItEnds(t *testing.T) {
	t.Parallel()
	id, b := newIssuer("k1"), harness.New(t, fleet+"auth: {jwt: {jwks: keys.json, issuer: id, audience: bridge}}")
	b.Write("keys.json", id.jwks())
	b.Start()
	brief := peer.Connect(t, b, peer.MQTT5, peer.Options{Name: "brief", User: "x", Password: id.token(jwt.MapClaims{"exp": time.Now().Add(4 * time.Second).Unix()})})
	mustWorkEverywhere(t, b, id.token(nil))

	unsigned, _ := jwt.NewWithClaims(jwt.SigningMethodNone, jwt.MapClaims{"sub": "outsider", "iss": "id", "aud": "bridge", "exp": 1 << 32}).
		SignedString(jwt.UnsafeAllowNoneSignatureType)
	for what, token := range map[string]string{
		"another key": newIssuer("k1").token(nil), "an unknown key": newIssuer("k2").token(nil), "no signature": unsigned,
		"an expired token": id.token(jwt.MapClaims{"exp": time.Now().Unix() - 1}), "no end": id.token(jwt.MapClaims{"exp": nil}),
		"another audience": id.token(jwt.MapClaims{"aud": "mail"}), "another issuer": id.token(jwt.MapClaims{"iss": "other"}),
		"no name": id.token(jwt.MapClaims{"sub": nil}), "an admin's name": id.token(jwt.MapClaims{"sub": "ops"}),
	} {
		if status, _ := request(t, "GET", b.URL("admin")+"/api/v1/me", "Authorization", "Bearer "+token); status != http.StatusUnauthorized {
			t.Errorf("%s: %d", what, status)
		}
	}
	awaitDisconnect(t, brief)
	b.AwaitLog("its token has expired")
}

func TestTokenForSomeServiceIsRefusedUnlessTheBrokerKnowsItsOwnAudience(t *testing.T) {
	t.Parallel()
	id, b := newIssuer("k1"), harness.New(t, fleet+"auth: {jwt: {jwks: keys.json}}")
	b.Write("keys.json", id.jwks())
	b.Start()
	for audience, want := range map[any]int{nil: http.StatusOK, "mail": http.StatusUnauthorized} {
		token := id.token(jwt.MapClaims{"aud": audience})
		if status, _ := request(t, "GET", b.URL("admin")+"/api/v1/me", "Authorization", "Bearer "+token); status != want {
			t.Errorf("with the audience %v: got %d, want %d", audience, status, want)
		}
	}
}

func TestKeysThatCannotBeFetchedAreAnOutageAndNewOnesArePickedUp(t *testing.T) {
	t.Parallel()
	var keys atomic.Pointer[string]
	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if keys.Load() == nil {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		fmt.Fprint(w, *keys.Load())
	}))
	defer provider.Close()
	b := harness.Start(t, fmt.Sprintf("%sauth: {jwt: {jwks: %q, audience: bridge}}", fleet, provider.URL))
	mustBeUnavailable(t, b, newIssuer("k0").token(nil))
	for _, id := range []issuer{newIssuer("k1"), newIssuer("k2")} {
		keys.Store(new(id.jwks()))
		harness.Eventually(t, "the new key works", func() bool { return attempt(b, peer.MQTT5, withSecret(id.token(nil)), connecting) == nil })
	}
}

func TestHookDecidesOnUnlistedUsersAndFailsClosed(t *testing.T) {
	t.Parallel()
	var calls atomic.Int64
	hook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var login struct{ User, Password, Client, Protocol, Address string }
		_ = json.NewDecoder(r.Body).Decode(&login)
		calls.Add(1)
		switch {
		case login.Protocol == "" || !strings.HasPrefix(login.Address, "127.0.0.1:") || login.Protocol == "mqtt" && login.Client == "":
			t.Errorf("the hook got %+v", login)
		case login.Password == "right":
			fmt.Fprint(w, `{"user": "outsider", "roles": ["device"]}`)
		case login.Password == "broken":
			w.WriteHeader(http.StatusInternalServerError)
		case login.Password == "a-web-page":
			fmt.Fprint(w, "<html>")
		default:
			w.WriteHeader(http.StatusForbidden)
		}
	}))
	defer hook.Close()
	b := harness.Start(t, fmt.Sprintf("%sauth: {http: {url: %q, cache: 1h}}", fleet, hook.URL))
	mustWorkEverywhere(t, b, "right")

	before := calls.Load()
	peer.Check(t, attempt(b, peer.MQTT5, withSecret("right"), connecting))
	mustRefuse(t, "a listed user", attempt(b, peer.MQTT5, peer.Options{Name: "c1", User: "ops", Password: "right"}, connecting))
	if calls.Load() != before {
		t.Error("the hook was asked about a cached login or a listed user")
	}
	mustRefuse(t, "a wrong password", attempt(b, peer.MQTT5, withSecret("wrong"), connecting))
	mustBeUnavailable(t, b, "broken")
	mustBeUnavailable(t, b, "a-web-page")
	hook.Close()
	mustBeUnavailable(t, b, "any")
}
