//go:build external

package link_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"syscall"
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

// A server is another maker's broker, which keeps its port and its data across restarts.
type server struct {
	end
	dir     string
	command []string
	process *exec.Cmd
}

func newServer(t *testing.T, protocol peer.Protocol) *server {
	s := &server{end: end{t: t, protocol: protocol, addr: harness.FreeAddr(t)}, dir: t.TempDir()}
	t.Cleanup(func() {
		s.signal(syscall.SIGKILL)
		if log, _ := os.ReadFile(filepath.Join(s.dir, "log")); t.Failed() {
			t.Logf("the remote's log ends:\n%s", log[max(0, len(log)-4000):])
		}
	})
	return s
}

func (s *server) write(name, text string) string {
	path := filepath.Join(s.dir, name)
	peer.Check(s.t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func (s *server) start() {
	s.t.Helper()
	log, err := os.OpenFile(filepath.Join(s.dir, "log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	peer.Check(s.t, err)
	defer log.Close()
	s.process = exec.Command(s.command[0], s.command[1:]...)
	s.process.Dir, s.process.Stdout, s.process.Stderr = s.dir, log, log
	harness.EndWithTests(s.process)
	peer.Check(s.t, s.process.Start())
	harness.Eventually(s.t, s.command[0]+" serves", func() bool {
		c, err := peer.Dial(s.protocol, s.addr, peer.Options{Name: "edge-probe", User: s.user, Password: "secret"})
		if err == nil {
			c.Close()
		}
		return err == nil
	})
}

func (s *server) stop() { s.signal(syscall.SIGTERM) }

func (s *server) signal(signal os.Signal) {
	if s.process != nil {
		_ = s.process.Process.Signal(signal)
		_ = s.process.Wait()
		s.process = nil
	}
}

// newMosquitto takes further lines for mosquitto.conf.
func newMosquitto(t *testing.T, more string) *server {
	program := "/usr/sbin/mosquitto"
	if _, err := os.Stat(program); err != nil {
		program = harness.Require(t, "mosquitto", "mosquitto")
	}
	me, err := user.Current()
	peer.Check(t, err)
	s := newServer(t, peer.MQTT5)
	_, port, _ := net.SplitHostPort(s.addr)
	s.command = []string{program, "-c", s.write("mosquitto.conf", fmt.Sprintf(`user %s
persistence true
persistence_location %s/
max_queued_messages 0
set_tcp_nodelay true
allow_anonymous true
listener %s 127.0.0.1
%s
`, me.Username, s.dir, port, more))}
	return s
}

func startMosquitto(t *testing.T, more string) *server {
	s := newMosquitto(t, more)
	s.start()
	return s
}

// startActiveMQ starts a broker on which nobody may write to the topics under t.forbidden.
func startActiveMQ(t *testing.T) *server {
	harness.Require(t, "activemq", "activemq")
	s := newServer(t, peer.STOMP)
	configureActiveMQ(s, "anonymous")
	s.start()
	return s
}

// configureActiveMQ lets a group write to the queue site1.up from the next start on.
func configureActiveMQ(s *server, writers string) {
	const home = "/usr/share/activemq"
	config := s.write("broker.xml", fmt.Sprintf(`<beans xmlns="http://www.springframework.org/schema/beans"
    xmlns:mq="http://activemq.apache.org/schema/core" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
    xsi:schemaLocation="http://activemq.apache.org/schema/core http://activemq.apache.org/schema/core/activemq-core.xsd
      http://www.springframework.org/schema/beans http://www.springframework.org/schema/beans/spring-beans.xsd">
  <mq:broker brokerName="remote" dataDirectory="%s" useJmx="false" advisorySupport="false">
    <mq:persistenceAdapter>
      <mq:kahaDB directory="%[1]s/journal" journalMaxFileLength="4mb" journalDiskSyncStrategy="never"/>
    </mq:persistenceAdapter>
    <mq:plugins>
      <mq:simpleAuthenticationPlugin anonymousAccessAllowed="true"/>
      <mq:authorizationPlugin><mq:map><mq:authorizationMap><mq:authorizationEntries>
        <mq:authorizationEntry queue="&gt;" read="anonymous" write="nobody" admin="anonymous"/>
        <mq:authorizationEntry queue="down,ActiveMQ.DLQ" write="anonymous"/>
        <mq:authorizationEntry queue="site1.up" write="%[3]s"/>
        <mq:authorizationEntry topic="&gt;" read="anonymous" write="nobody" admin="anonymous"/>
        <mq:authorizationEntry topic="t.ok,t.a,t.b,t.c,a.&gt;,site1.&gt;" write="anonymous"/>
      </mq:authorizationEntries></mq:authorizationMap></mq:map></mq:authorizationPlugin>
    </mq:plugins>
    <mq:transportConnectors><mq:transportConnector uri="stomp://%[2]s"/></mq:transportConnectors>
  </mq:broker>
</beans>`, s.dir, s.addr, writers))
	s.command = []string{
		harness.Require(s.t, "java", "activemq"), "-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC",
		"-Dactivemq.home=" + home, "-Dactivemq.base=" + s.dir, "-Dactivemq.conf=" + s.dir, "-Dactivemq.data=" + s.dir,
		"-jar", home + "/bin/activemq.jar", "start", "xbean:file:" + config,
	}
}

func (s *server) link(t *testing.T, d dialect, keys string, more ...string) *site {
	t.Helper()
	local := newSite(t, d, keys, more...)
	s.restore(local)
	return local
}

func (s *server) restore(local *site) {
	local.t.Helper()
	local.line.connect(s.addr)
	awaitUp(local.t, local.Broker)
}

// A realEnd is a server as the far end of a ledger.
type realEnd struct {
	*server
	permit    func(bool)
	collector func() *peer.Client // of all that has arrived on site1/up
	down      peer.Address
}

func (r realEnd) addr() string                 { return r.server.addr }
func (r realEnd) permitWriting(permitted bool) { r.permit(permitted) }

func (r realEnd) restart() {
	r.stop()
	r.start()
}

func (r realEnd) send(messages []peer.Message) {
	for i := range messages {
		messages[i].To = r.down
		if r.protocol == peer.STOMP {
			messages[i].Headers = map[string]string{"persistent": "true"}
		}
	}
	r.publish(messages...)
}

func (r realEnd) received(_ string, n int) []string { return collect(r.t, r.collector(), n) }
