package link

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"

	"github.com/coder/websocket"
)

// dial opens a stream of bytes to e, under TLS and in a WebSocket if its scheme says so.
func dial(ctx context.Context, e endpoint, config *tls.Config) (net.Conn, error) {
	proxy, err := proxyFor(e)
	if err != nil {
		return nil, err
	}
	address := e.hostPort()
	if proxy != nil {
		address = net.JoinHostPort(proxy.Hostname(), cmp.Or(proxy.Port(), proxyPorts[proxy.Scheme]))
	}
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil && proxy != nil {
		return nil, fmt.Errorf("the proxy in HTTPS_PROXY cannot be reached: %w", err)
	}
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()

	conn := socket
	if proxy != nil {
		conn, err = tunnel(ctx, conn, proxy, e.hostPort())
	}
	if err == nil && e.secure {
		conn, err = startTLS(ctx, conn, config, e.url.Hostname())
	}
	if err == nil && e.websocket {
		conn, err = startWebSocket(ctx, conn, e)
	}
	if err != nil {
		_ = socket.Close()
		return nil, err
	}
	return conn, nil
}

var proxyPorts = map[string]string{"http": "80", "https": "443"}

// proxyFor returns the proxy that HTTPS_PROXY and NO_PROXY choose for e, or nil.
// Without TLS there is none, for the proxy could read the password.
func proxyFor(e endpoint) (proxy *url.URL, err error) {
	if e.secure {
		proxy, err = http.ProxyFromEnvironment(&http.Request{URL: &url.URL{Scheme: "https", Host: e.hostPort()}})
	}
	if err != nil || proxy != nil && proxyPorts[proxy.Scheme] == "" {
		return nil, errors.New("write HTTPS_PROXY as http://HOST:PORT or https://HOST:PORT") // err may quote a password
	}
	return proxy, nil
}

// tunnel asks the proxy at the other end of conn to connect it to target.
func tunnel(ctx context.Context, conn net.Conn, proxy *url.URL, target string) (_ net.Conn, err error) {
	if proxy.Scheme == "https" {
		conn, err = startTLS(ctx, conn, &tls.Config{MinVersion: tls.VersionTLS12}, proxy.Hostname())
		if err != nil {
			return nil, fmt.Errorf("at the proxy %s: %w", proxy.Host, err)
		}
	}
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: target}, Host: target, Header: http.Header{}}
	if proxy.User != nil {
		password, _ := proxy.User.Password()
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(proxy.User.Username()+":"+password)))
	}
	if err := request.Write(conn); err != nil {
		return nil, fmt.Errorf("writing to the proxy %s: %w", proxy.Host, err)
	}
	// The buffer takes nothing of the remote's, because in TLS the client speaks first.
	response, err := http.ReadResponse(bufio.NewReader(io.LimitReader(conn, 64<<10)), request) //nolint:bodyclose // the body is the tunnel
	if err != nil {
		return nil, fmt.Errorf("the proxy %s did not answer in HTTP: %w", proxy.Host, err)
	}
	if response.StatusCode/100 != 2 {
		return nil, fmt.Errorf("the proxy %s refuses to connect to %s: %.100s", proxy.Host, target, response.Status)
	}
	return conn, nil
}

func startWebSocket(ctx context.Context, conn net.Conn, e endpoint) (net.Conn, error) {
	use := func(context.Context, string, string) (net.Conn, error) { return conn, nil }
	client := &http.Client{
		Transport: &http.Transport{DialContext: use, DialTLSContext: use},
		// A redirect would take the login to a host that the operator never named.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	//nolint:bodyclose // the library closes it
	ws, response, err := websocket.Dial(ctx, e.url.String(), &websocket.DialOptions{HTTPClient: client, Subprotocols: []string{"mqtt"}})
	if err == nil {
		return webSocketConn{websocket.NetConn(context.WithoutCancel(ctx), ws, websocket.MessageBinary), conn}, nil
	}
	if response != nil && response.StatusCode != http.StatusSwitchingProtocols {
		return nil, fmt.Errorf("the remote answers %.100s and opens no WebSocket; check the scheme and the path in the url", response.Status)
	}
	if quoting, ok := errors.AsType[*url.Error](err); ok {
		err = quoting.Err // the URL may hold a token
	}
	return nil, fmt.Errorf("the remote does not speak WebSocket: %w", explain(err))
}

// A webSocketConn closes without the closing handshake, which would wait for seconds on a dead line.
type webSocketConn struct {
	net.Conn
	carrier net.Conn
}

func (c webSocketConn) Close() error {
	defer c.Conn.Close()
	if secure, ok := c.carrier.(*tls.Conn); ok {
		return secure.NetConn().Close()
	}
	return c.carrier.Close()
}
