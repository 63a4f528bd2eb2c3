package auth

import (
	"bytes"
	"crypto"
	"crypto/sha512"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"errors"
	"net/netip"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/crypto/bcrypt"

	"bridge/core"
)

func from(ip, user, password string) core.Credentials {
	return core.Credentials{User: user, Password: password, Remote: netip.AddrPortFrom(netip.MustParseAddr(ip), 1)}
}

func TestLogin(t *testing.T) {
	users := []User{{Name: "plain", Password: "007"}, {Name: "hashed", PasswordHash: HashPassword("caf\u00e9")}, {Name: "device"}}
	guest := &User{Rights: Rights{Allow: onTopics("#")}}
	closed, mixed := policyOf(t, Settings{Users: users}), policyOf(t, Settings{Users: users, Anonymous: guest})
	anyLogin := policyOf(t, Settings{Users: users, Anonymous: guest, AnyLogin: true})
	unlisted := policyOf(t, Settings{Users: users, Certificates: &Unlisted{}, AnyPassword: &Unlisted{}})
	stranger := &x509.Certificate{Subject: pkix.Name{CommonName: "stranger"}}
	device := &x509.Certificate{Subject: pkix.Name{CommonName: "device"}}
	const refused = "refused"
	for name, c := range map[string]struct {
		policy *Policy
		with   core.Credentials
		want   string
	}{
		"unknown name under any_login":        {anyLogin, core.Credentials{User: "factory", Password: "x"}, ""},
		"wrong password under any_login":      {anyLogin, core.Credentials{User: "plain", Password: "x"}, refused},
		"certificate and a factory login":     {closed, core.Credentials{Certificate: device, User: "factory", Password: "x"}, "device"},
		"unlisted certificate":                {unlisted, core.Credentials{Certificate: stranger, User: "factory"}, "stranger"},
		"any password":                        {unlisted, core.Credentials{User: "new", Password: "x"}, "new"},
		"any password, for one who has one":   {unlisted, core.Credentials{User: "plain", Password: "x"}, refused},
		"any password, in another case":       {unlisted, core.Credentials{User: "Plain", Password: "x"}, refused},
		"a token that nothing checks":         {mixed, core.Credentials{Bearer: true, Password: "x"}, refused},
		"open takes any login":                {nil, core.Credentials{User: "x", Password: "y"}, "x"},
		"plain password":                      {closed, core.Credentials{User: "plain", Password: "007"}, "plain"},
		"hashed password":                     {closed, core.Credentials{User: "hashed", Password: "caf\u00e9"}, "hashed"},
		"accent typed as two characters":      {closed, core.Credentials{User: "hashed", Password: "cafe\u0301"}, "hashed"},
		"wrong password":                      {mixed, core.Credentials{User: "plain", Password: "7"}, refused},
		"the hash as password":                {closed, core.Credentials{User: "hashed", Password: users[1].PasswordHash}, refused},
		"unknown name":                        {mixed, core.Credentials{User: "x", Password: "007"}, refused},
		"user with no password":               {closed, core.Credentials{User: "device"}, refused},
		"no login":                            {closed, core.Credentials{}, refused},
		"no login where anonymous may":        {mixed, core.Credentials{}, ""},
		"no login where anonymous may not":    {policyOf(t, Settings{Anonymous: &User{}}), core.Credentials{}, refused},
		"a name where there are no users":     {policyOf(t, Settings{Anonymous: guest}), core.Credentials{User: "x"}, ""},
		"certificate":                         {closed, core.Credentials{Certificate: device}, "device"},
		"certificate by its DNS name":         {closed, core.Credentials{Certificate: &x509.Certificate{DNSNames: []string{"x", "device"}}}, "device"},
		"certificate with another's name":     {closed, core.Credentials{User: "plain", Certificate: device}, "device"},
		"certificate with another's password": {closed, core.Credentials{User: "plain", Password: "007", Certificate: device}, "plain"},
		"certificate of nobody":               {closed, core.Credentials{Certificate: &x509.Certificate{}}, refused},
	} {
		user, err := New(c.policy, nil).NewDirectory().Login(c.with)
		got := user.Name
		if errors.Is(err, core.ErrDenied) {
			got = refused
		}
		if got != c.want {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, c.want)
		}
	}
}

func TestRememberedPasswordEndsWithItsPolicy(t *testing.T) {
	g := usersOf(t, User{Name: "a", PasswordHash: HashPassword("old")})
	if _, err := g.Login(from("192.0.2.1", "a", "old")); err != nil {
		t.Fatal(err)
	}
	if _, err := g.Login(from("192.0.2.1", "a", "other")); err == nil {
		t.Error("a wrong password works after a right one")
	}
	g.auth.Follow(policyOf(t, Settings{Users: []User{{Name: "a", Password: "new"}}}))
	if _, err := g.Login(from("192.0.2.1", "a", "old")); err == nil {
		t.Error("the old password still works")
	}
}

func TestKeysAreThoseOfTheSCRAMStandards(t *testing.T) {
	for kind, example := range map[crypto.Hash]struct{ salt, exchange, serverSignature string }{
		crypto.SHA1: { // RFC 5802, section 5
			"QSXCR+Q6sek8bf92",
			"n=user,r=fyko+d2lbbFgONRv9qkxdawL,r=fyko+d2lbbFgONRv9qkxdawL3rfcNHYJY1ZVvWVs7j,s=QSXCR+Q6sek8bf92,i=4096," +
				"c=biws,r=fyko+d2lbbFgONRv9qkxdawL3rfcNHYJY1ZVvWVs7j",
			"rmF9pqV8S7suAoZWja4dJRkFsKQ=",
		},
		crypto.SHA256: { // RFC 7677, section 3
			"W22ZaJ0SNY7soEsUEjb6gQ==",
			"n=user,r=rOprNGfwEbeRWgbNEkqO,r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096," +
				"c=biws,r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0",
			"6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=",
		},
	} {
		salt, _ := base64.StdEncoding.DecodeString(example.salt)
		keys := (&scramHash{iterations: 4096, salt: salt}).derive(kind, "pencil")
		if got := base64.StdEncoding.EncodeToString(sign(kind, keys.server, example.exchange)); got != example.serverSignature {
			t.Errorf("%v: the server's signature is %s", kind, got)
		}
	}
}

func TestSCRAMServesHashedAndPlainPasswordsAndHidesWhoExists(t *testing.T) {
	g := usersOf(t, User{Name: "plain", Password: "x"}, User{Name: "hashed", PasswordHash: HashPassword("x")}, User{Name: "none"})
	for _, kind := range []crypto.Hash{crypto.SHA1, crypto.SHA256} {
		for user, want := range map[string]bool{"plain": true, "hashed": true, "none": false, "unknown": false} {
			salt, count, stored, server, _ := g.SCRAM(core.Credentials{User: user}, kind)
			keys := (&scramHash{iterations: count, salt: salt}).derive(kind, "x")
			if got := bytes.Equal(keys.stored, stored) && bytes.Equal(keys.server, server); got != want {
				t.Errorf("%v for %s: the keys match: %v", kind, user, got)
			}
			if again, _, _, _, _ := g.SCRAM(core.Credentials{User: user}, kind); !bytes.Equal(salt, again) || len(salt) != saltBytes || count != iterations {
				t.Errorf("%v for %s: the salt or the count stands out", kind, user)
			}
		}
	}
}

func TestFailedLoginsAreSlowedPerAddress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := usersOf(t, User{Name: "a", Password: "x"}, User{Name: "neighbour", Password: "x"})
		takes := func(c core.Credentials) time.Duration {
			start := time.Now()
			_, _ = g.Login(c)
			return time.Since(start)
		}
		for i := range freeFailures + 2 {
			if d := takes(from("2001:db8::1", "a", strconv.Itoa(i))); (d > 0) != (i >= freeFailures) {
				t.Errorf("failure %d took %v", i+1, d)
			}
		}
		if takes(from("2001:db8::2", "a", "guess")) == 0 {
			t.Error("another address of the same network is not slowed")
		}
		if takes(from("2001:db8::1", "other", "guess")) == 0 {
			t.Error("a guess at another name is not slowed")
		}
		if d := takes(from("2001:db8::1", "a", "0")) + takes(from("192.0.2.1", "a", "guess")) + takes(from("2001:db8::1", "neighbour", "x")); d > 0 {
			t.Errorf("others waited %v", d)
		}
		time.Sleep(time.Minute)
		if d := takes(from("2001:db8::1", "a", "new guess")); d > 0 {
			t.Errorf("after a rest it took %v", d)
		}
	})
}

func TestGuessingInParallelLearnsNoMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := usersOf(t, User{Name: "a", Password: "x"})
		var guessers sync.WaitGroup
		var told atomic.Int64
		for i := range 200 {
			guessers.Go(func() {
				if _, err := g.Login(from("192.0.2.1", "a", strconv.Itoa(i))); errors.Is(err, errWrongLogin) {
					told.Add(1)
				}
			})
		}
		synctest.Wait()
		if _, err := g.Login(from("192.0.2.1", "a", "x")); !errors.Is(err, errThrottled) {
			t.Errorf("the right guess among them: got %v", err)
		}
		_, _, _, _, finish := g.SCRAM(from("192.0.2.1", "a", ""), crypto.SHA1)
		if _, err := finish(true); !errors.Is(err, errThrottled) {
			t.Errorf("the right guess by SCRAM: got %v", err)
		}
		guessers.Wait()
		if most := int64(freeFailures + longestWait/failureCost + 1); told.Load() > most {
			t.Errorf("%d guesses were answered, more than %d", told.Load(), most)
		}
	})
}

func TestReturningDevicesNeedNoHashingAndNewOnesWaitTheirTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hash := HashPassword("x")
		g := usersOf(t, User{Name: "known", PasswordHash: hash}, User{Name: "new", PasswordHash: hash})
		if _, err := g.Login(from("192.0.2.1", "known", "x")); err != nil {
			t.Fatal(err)
		}
		for range cap(g.auth.hashing) {
			g.auth.hashing <- struct{}{}
		}
		for range 1000 {
			if _, err := g.Login(from("192.0.2.2", "known", "x")); err != nil {
				t.Fatal(err)
			}
		}
		if _, err := g.Login(from("192.0.2.2", "new", "x")); !errors.Is(err, core.ErrBusy) {
			t.Errorf("with every turn taken: got %v", err)
		}
		time.AfterFunc(2*hangUpGrace, func() { <-g.auth.hashing })
		left := from("192.0.2.2", "new", "x")
		left.HungUp = func() bool { return true }
		if _, err := g.Login(left); !errors.Is(err, errHungUp) {
			t.Errorf("for a client that has left: got %v", err)
		}
		g.auth.hashing <- struct{}{}
		time.AfterFunc(time.Second, g.auth.Close)
		if _, err := g.Login(from("192.0.2.2", "new", "x")); !errors.Is(err, core.ErrStopping) {
			t.Errorf("at a stop: got %v", err)
		}
	})
}

func TestImportedFleetNeedsNoTurnAndOthersWaitAsLongAsAClientWould(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sum := sha512.Sum512([]byte("x" + "salt"))
		imported := "$6$" + base64.StdEncoding.EncodeToString([]byte("salt")) + "$" + base64.StdEncoding.EncodeToString(sum[:])
		g := usersOf(t, User{Name: "imported", PasswordHash: imported}, User{Name: "new", PasswordHash: HashPassword("x")})
		for range cap(g.auth.hashing) {
			g.auth.hashing <- struct{}{}
		}
		if _, err := g.Login(from("192.0.2.1", "imported", "x")); err != nil {
			t.Errorf("with every turn taken: got %v", err)
		}
		time.AfterFunc(20*time.Second, func() { <-g.auth.hashing })
		if _, err := g.Login(from("192.0.2.1", "new", "x")); err != nil {
			t.Errorf("with a turn after 20 seconds: got %v", err)
		}
		if _, err := g.Login(from("192.0.2.1", "imported", "y")); !errors.Is(err, core.ErrDenied) {
			t.Errorf("for a wrong password: got %v", err)
		}
	})
}

func TestJIDsCountAsTheirUsers(t *testing.T) {
	g := usersOf(t, User{Name: "Dev1", JIDs: []string{"Dev1@Example.org"}}, User{Name: "staff", JIDs: []string{"example.org"}})
	for jid, want := range map[string]string{"dev1@example.org": "Dev1", "x@example.org": "staff", "dev1@sub.example.org": ""} {
		if got, ok := g.Listing(jid); got != want || ok != (want != "") {
			t.Errorf("%s: got %q", jid, got)
		}
	}
	if got, _ := g.Named("dev1"); got != "Dev1" {
		t.Errorf("dev1 is %q", got)
	}
}

func TestDevicesThatRetryAnOldPasswordHoldUpNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := usersOf(t, User{Name: "shared", Password: "new"}, User{Name: "good", Password: "x"})
		var revoked sync.WaitGroup
		for i := range 20 {
			revoked.Go(func() {
				for range 10 {
					_, _ = g.Login(from("192.0.2.1", "shared", "old"))
					_, _ = g.Login(from("192.0.2.1", "revoked"+strconv.Itoa(i), "old"))
				}
			})
		}
		synctest.Wait()
		start := time.Now()
		for _, c := range []core.Credentials{from("192.0.2.1", "good", "x"), from("192.0.2.1", "shared", "new")} {
			if _, err := g.Login(c); err != nil || time.Since(start) > 0 {
				t.Errorf("%s: got %v after %v", c.User, err, time.Since(start))
			}
		}
		revoked.Wait()
		if got := g.auth.Failures()[Failure{Reason: "refused"}]; got != 400 {
			t.Errorf("%d failures are counted", got)
		}
	})
}

func TestBcryptHashesOfEachPrefixWork(t *testing.T) {
	hash, err := bcrypt.GenerateFromPassword([]byte("secret"), bcrypt.MinCost)
	if err != nil {
		t.Fatal(err)
	}
	for _, prefix := range []string{"$2a$", "$2b$", "$2y$"} {
		h, err := parseHash(prefix + string(hash[len(prefix):]))
		if err != nil || !h.matches("secret") || h.matches("Secret") {
			t.Errorf("%s: %v", prefix, err)
		}
	}
}

func FuzzCheckHash(f *testing.F) {
	f.Add(HashPassword("x"))
	f.Add("$7$101$c2FsdA==$" + base64.StdEncoding.EncodeToString(make([]byte, 64)))
	f.Fuzz(func(t *testing.T, text string) {
		switch h, _ := parseHash(text); h := h.(type) {
		case *scramHash:
			if len(h.sha256.server) != 32 || h.iterations < minIterations {
				t.Errorf("took %+v", h)
			}
		case mosquittoHash:
			if len(h.sum) != 64 || h.iterations > maxIterations {
				t.Errorf("took %+v", h)
			}
		}
	})
}
