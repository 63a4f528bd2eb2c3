package transport

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

func listen(t *testing.T, address string, o ListenOptions) *Listener {
	t.Helper()
	l := must(Listen(address, o))
	t.Cleanup(l.Shutdown)
	return l
}

// greet tells the peer that it is served, and waits for it to leave.
func greet(conn net.Conn) {
	_, _ = conn.Write([]byte{1})
	_, _ = io.Copy(io.Discard, conn)
}

func greeted(conn net.Conn) bool {
	_, err := conn.Read(make([]byte, 1))
	return err == nil
}

func certificate(name string) tls.Certificate {
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour)}
	der := must(x509.CreateCertificate(rand.Reader, template, template, public, private))
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private, Leaf: must(x509.ParseCertificate(der))}
}

// mutualTLS returns the two sides' configurations; the client's certificate names dev1.
func mutualTLS() (server, client *tls.Config) {
	ours, theirs, trusted := certificate("broker"), certificate("dev1"), x509.NewCertPool()
	trusted.AddCert(ours.Leaf)
	trusted.AddCert(theirs.Leaf)
	return &tls.Config{Certificates: []tls.Certificate{ours}, ClientCAs: trusted, ClientAuth: tls.VerifyClientCertIfGiven},
		&tls.Config{Certificates: []tls.Certificate{theirs}, RootCAs: trusted, ServerName: "127.0.0.1"}
}

func tellPeerName(conn net.Conn) {
	_, _ = conn.Read(make([]byte, 1))
	name := "nobody"
	if shown := Certificate(conn); shown != nil {
		name = shown.Subject.CommonName
	}
	_, _ = fmt.Fprintf(conn, "%s, encrypted: %t", name, Encrypted(conn))
	Linger(conn)
}

func TestPlainConnectionsAreTCPConns(t *testing.T) {
	server, _ := mutualTLS()
	l := listen(t, "127.0.0.1:0", ListenOptions{TLS: server})
	go l.Serve(func(conn net.Conn) { _, _ = fmt.Fprintf(conn, "%T", conn) })
	if got := string(must(io.ReadAll(dial(t, l.Addr())))); got != "*net.TCPConn" {
		t.Fatal(got)
	}
}

func TestOnlyAVerifiedCertificateCounts(t *testing.T) {
	for policy, want := range map[tls.ClientAuthType]string{
		tls.VerifyClientCertIfGiven: "dev1, encrypted: true",
		tls.RequestClientCert:       "nobody, encrypted: true",
		tls.NoClientCert:            "nobody, encrypted: true",
	} {
		server, client := mutualTLS()
		server.ClientAuth = policy
		l := listen(t, "tls://127.0.0.1:0", ListenOptions{TLS: server})
		go l.Serve(tellPeerName)
		conn := tls.Client(dial(t, l.Addr()), client)
		must(conn.Write([]byte{1}))
		if got := string(must(io.ReadAll(conn))); got != want || l.String() != "tls://"+l.Addr().String() {
			t.Errorf("%v on %v: %s", policy, l, got)
		}
	}
}

func TestListenSaysWhatIsWrong(t *testing.T) {
	taken := listen(t, "127.0.0.1:0", ListenOptions{}).String()
	for address, want := range map[string]string{
		taken:               "stop the program that has this port",
		"tls://127.0.0.1:0": "there is no certificate",
		"127.0.0.1":         "missing port",
	} {
		_, err := Listen(address, ListenOptions{})
		if err == nil || !strings.HasPrefix(err.Error(), "cannot listen on "+address+": ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", address, err)
		}
	}
}

func TestQuotaBoundsSilentConnectionsOverAllListeners(t *testing.T) {
	var quota Quota
	quota.SetLimit(2)
	one, other := listen(t, "127.0.0.1:0", ListenOptions{Quota: &quota}), listen(t, "127.0.0.1:0", ListenOptions{Quota: &quota})
	go one.Serve(greet)
	go other.Serve(greet)
	var last net.Conn
	for i := range 2 + quotaMargin {
		if last = dial(t, one.Addr()); !greeted(last) {
			t.Fatalf("connection %d is refused", i)
		}
	}
	if greeted(dial(t, other.Addr())) {
		t.Fatal("one too many is served")
	}
	_ = last.Close()
	for deadline := time.Now().Add(patience); !greeted(dial(t, other.Addr())); {
		if time.Now().After(deadline) {
			t.Fatal("the place is not given back")
		}
	}
}

// starved is a listener that has no descriptor for its first accepts.
type starved struct {
	net.Listener
	failures int
}

func (s *starved) Accept() (net.Conn, error) {
	s.failures--
	if s.failures >= 0 {
		return nil, os.NewSyscallError("accept", syscall.EMFILE)
	}
	return s.Listener.Accept()
}

func TestAcceptingResumesOnceThereAreDescriptors(t *testing.T) {
	var log strings.Builder
	tcp := must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	l := NewListener(&starved{tcp, 3}, ListenOptions{Log: slog.New(slog.NewTextHandler(&log, nil))})
	defer l.Shutdown()
	dial(t, l.Addr())
	_ = must(l.Accept()).Close()
	if strings.Count(log.String(), "accepting is paused") != 1 {
		t.Fatal(log.String())
	}
}

func TestAPanicEndsOnlyItsConnection(t *testing.T) {
	var served atomic.Int32
	l := listen(t, "127.0.0.1:0", ListenOptions{})
	go l.Serve(func(conn net.Conn) {
		if served.Add(1) == 1 {
			panic("a fault")
		}
		greet(conn)
	})
	if first, second := greeted(dial(t, l.Addr())), greeted(dial(t, l.Addr())); first || !second {
		t.Fatalf("served: %t, then %t", first, second)
	}
}

func TestShutdownClosesStragglersAndWaitsForTheirHandlers(t *testing.T) {
	t.Parallel()
	var returned atomic.Bool
	l := listen(t, "127.0.0.1:0", ListenOptions{})
	go l.Serve(func(conn net.Conn) {
		greet(conn)
		returned.Store(true)
	})
	greeted(dial(t, l.Addr()))
	l.Shutdown()
	if !returned.Load() {
		t.Fatal("the handler still runs")
	}
	if _, err := l.Accept(); !errors.Is(err, net.ErrClosed) {
		t.Fatal(err)
	}
}

func TestLingerLetsAPeerThatIsStillSendingReadTheError(t *testing.T) {
	near, far := tcpPair(t)
	must(far.Write(make([]byte, 1000)))
	must(near.Write([]byte("error")))
	go Linger(near)
	if got, err := io.ReadAll(far); string(got) != "error" || err != nil {
		t.Fatalf("%q, %v", got, err)
	}
}

func TestLingerGivesUpOnAPeerThatStays(t *testing.T) {
	t.Parallel()
	near, _ := tcpPair(t)
	Linger(near)
	if err := near.SetDeadline(time.Time{}); !errors.Is(err, net.ErrClosed) {
		t.Fatal(err)
	}
}
