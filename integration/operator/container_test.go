//go:build external

package operator

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"go.yaml.in/yaml/v3"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

func readCheckout(t *testing.T, name string) []byte {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(harness.Root(t), name))
	peer.Check(t, err)
	return content
}

// unpackImage returns an image's settings, and the arguments that make unshare run a program in it as its user.
func unpackImage(t *testing.T, file string) (settings v1.Config, enter []string) {
	image, err := tarball.ImageFromPath(file, nil)
	peer.Check(t, err)
	config, err := image.ConfigFile()
	peer.Check(t, err)
	root, files := t.TempDir(), mutate.Extract(image)
	defer files.Close()
	unpack := exec.Command("tar", "-x", "--numeric-owner", "-C", root)
	unpack.Stdin = files
	mustExit(t, harness.Run(t, unpack), 0)
	peer.Check(t, os.Chmod(root, 0o755))

	user, group, _ := strings.Cut(config.Config.User, ":")
	if user == "" || user == "0" || user == "root" {
		t.Fatal("the image runs as root")
	}
	enter = []string{"--root", root, "--wd", config.Config.WorkingDir}
	if os.Geteuid() == 0 {
		return config.Config, append(enter, "--setuid", user, "--setgid", group)
	}
	return config.Config, append(enter, "--map-user", user, "--map-group", group)
}

func runImage(t *testing.T, file string) {
	settings, enter := unpackImage(t, file)
	b := harness.New(t, "")
	b.Program = harness.Require(t, "unshare", "util-linux")
	b.Args = slices.Concat(enter, settings.Entrypoint, settings.Cmd)
	b.Env = slices.Concat(settings.Env, onLoopback())
	inside := func(words ...string) harness.Result { return b.Run(slices.Concat(enter, words)...) }
	mustExit(t, b.Run(b.Args...), 2, "BRIDGE_PASSWORD is not set")

	b.Env = append(b.Env, "BRIDGE_PASSWORD="+password)
	b.Start()
	mustExit(t, inside(settings.Healthcheck.Test[1:]...), 0)
	mustNeedALogin(t, b)
	mustExit(t, inside("bridge", "pub", "queue:jobs", "first"), 0)
	b.Kill()
	mustExit(t, inside(settings.Healthcheck.Test[1:]...), 1)
	b.Start()
	mustExit(t, inside("bridge", "sub", "queue:jobs", "--count", "1"), 0, "first")
}

func mustNeedALogin(t *testing.T, b *harness.Broker) {
	t.Helper()
	for _, p := range peer.Protocols {
		for _, o := range []peer.Options{{Name: "c"}, {Name: "c", User: "admin"}, {Name: "c", User: "admin", Password: "guess"}} {
			if attempt(b, p, o, publishing(note("a"))) == nil {
				t.Errorf("%s let %+v publish", p, o)
			}
		}
	}
	if status, _ := request(t, "GET", b.URL("admin")+"/api/v1/queues"); status != http.StatusUnauthorized {
		t.Errorf("with no login, the API answers %d", status)
	}
}

// fromImage returns a broker with the image's configuration, and those files in conf.d.
func fromImage(t *testing.T, included map[string]string) *harness.Broker {
	b := harness.New(t, string(readCheckout(t, "packaging/image/bridge.yaml")))
	peer.Check(t, os.Mkdir(filepath.Join(b.Dir, "conf.d"), 0o700))
	for name, content := range included {
		b.Write(filepath.Join("conf.d", name), content)
	}
	b.Env = append(onLoopback(), "BRIDGE_USER=admin")
	return b
}

func TestImageRefusesAnEmptyPassword(t *testing.T) {
	t.Parallel()
	b := fromImage(t, nil)
	b.Env = append(b.Env, "BRIDGE_PASSWORD=")
	mustExit(t, b.Run("serve"), 2, "password: is empty")
}

func TestComposeFilePublishesThePortsThatItsBrokerListensOn(t *testing.T) {
	t.Parallel()
	var compose struct {
		Services map[string]struct {
			Environment map[string]string
			Ports       []string
		}
	}
	peer.Check(t, yaml.Unmarshal(readCheckout(t, "examples/compose/compose.yaml"), &compose))
	service := compose.Services["bridge"]
	b := fromImage(t, map[string]string{"site.yaml": string(readCheckout(t, "examples/compose/conf.d/site.yaml"))})
	b.Env = []string{"BRIDGE_USER=admin"}
	for name := range service.Environment {
		b.Env = append(b.Env, name+"="+password)
	}
	checked := b.Run("check", "--print")
	mustExit(t, checked, 0)
	if checked.Stderr != "" || len(service.Ports) != len(onLoopback()) {
		t.Errorf("the ports are %q, and the warnings: %s", service.Ports, checked.Stderr)
	}
	for _, ports := range service.Ports {
		mustHold(t, checked.Stdout, ports[strings.LastIndex(ports, ":"):])
	}
}

// A manifest is what the tests need of a ConfigMap or a StatefulSet.
type manifest struct {
	Kind     string
	Metadata struct{ Name string }
	Data     map[string]string
	Spec     struct {
		Replicas    int
		ServiceName string `yaml:"serviceName"`
		Template    struct {
			Spec struct{ Containers []container }
		}
	}
}

type container struct {
	Env []struct {
		Name, Value string
		From        map[string]any `yaml:"valueFrom"`
	}
	Startup   probe `yaml:"startupProbe"`
	Liveness  probe `yaml:"livenessProbe"`
	Readiness probe `yaml:"readinessProbe"`
}

type probe struct {
	Get struct{ Path, Port string } `yaml:"httpGet"`
}

func readManifests(t *testing.T) map[string]manifest {
	byKind := map[string]manifest{}
	for decoder := yaml.NewDecoder(bytes.NewReader(readCheckout(t, "examples/kubernetes/bridge.yaml"))); ; {
		var m manifest
		err := decoder.Decode(&m)
		if errors.Is(err, io.EOF) {
			return byKind
		}
		peer.Check(t, err)
		byKind[m.Kind] = m
	}
}

// environment does what the kubelet does, and then puts addresses on loopback in place of the pods'.
func (c container) environment(pod string, addresses *strings.Replacer) (env []string) {
	var references []string
	for _, v := range c.Env {
		value := strings.NewReplacer(references...).Replace(v.Value)
		if v.From["fieldRef"] != nil {
			value = pod
		} else if v.From["secretKeyRef"] != nil {
			value = password + ", and long enough"
		}
		references = append(references, "$("+v.Name+")", value)
		env = append(env, v.Name+"="+addresses.Replace(value))
	}
	return env
}

func TestStatefulSetsNodesFormACluster(t *testing.T) {
	t.Parallel()
	manifests := readManifests(t)
	set := manifests["StatefulSet"]
	spec := set.Spec.Template.Spec.Containers[0]
	var pods, hosts []string
	for n := range set.Spec.Replicas {
		pods = append(pods, fmt.Sprint(set.Metadata.Name, "-", n))
		hosts = append(hosts, pods[n]+"."+set.Spec.ServiceName+":6222", harness.FreeAddr(t))
	}
	var nodes []*harness.Broker
	for n, pod := range pods {
		b := fromImage(t, manifests["ConfigMap"].Data)
		b.Env = append(b.Env, spec.environment(pod, strings.NewReplacer(append(hosts, "0.0.0.0:6222", hosts[2*n+1])...))...)
		b.Start()
		nodes = append(nodes, b)
		mustPass(t, b, spec.Startup, spec.Liveness) // even before the others are there
	}
	for _, b := range nodes {
		mustPass(t, b, spec.Readiness)
	}

	harness.Eventually(t, "a message is confirmed", func() bool { return nodes[0].Run("pub", "queue:jobs", "first").Status == 0 })
	harness.Eventually(t, "another node has the message", func() bool { return strings.Contains(nodes[2].Run("browse", "jobs").Stdout, "first") })
	status := nodes[1].Run("cluster")
	mustExit(t, status, 0, pods...)
	if strings.Contains(status.Stdout, "differ") {
		t.Errorf("the nodes' configurations differ:\n%s", status.Stdout)
	}
}

func mustPass(t *testing.T, b *harness.Broker, probes ...probe) {
	t.Helper()
	for _, p := range probes {
		harness.Eventually(t, p.Get.Path+" passes", func() bool {
			time.Sleep(100 * time.Millisecond) // an election takes seconds
			status, _ := request(t, "GET", b.URL(p.Get.Port)+p.Get.Path)
			return status == http.StatusOK
		})
	}
}
