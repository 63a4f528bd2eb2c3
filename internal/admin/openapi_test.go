package admin

import (
	"maps"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"bridge/internal/admin/api"
	"bridge/internal/cluster"
	"bridge/internal/link"
)

type description struct {
	Paths      map[string]map[string]yaml.Node
	Components map[string]map[string]schema
}

type schema struct {
	Ref        string   `yaml:"$ref"`
	AllOf      []schema `yaml:"allOf"`
	Properties map[string]yaml.Node
}

func readDescription(t *testing.T) (d description) {
	t.Helper()
	if err := yaml.Unmarshal(openAPI, &d); err != nil {
		t.Fatal(err)
	}
	return d
}

func TestOpenAPIDescribesExactlyTheRoutes(t *testing.T) {
	var described, served []string
	for route, operations := range readDescription(t).Paths {
		delete(operations, "parameters")
		for method := range operations {
			described = append(described, strings.ToUpper(method)+" "+route)
		}
	}
	for _, r := range routes {
		served = append(served, r.method+" "+r.path)
	}
	slices.Sort(described)
	slices.Sort(served)
	if !slices.Equal(described, served) {
		t.Errorf("openapi.yaml describes\n%q\nbut the routes are\n%q", described, served)
	}
}

func TestOpenAPIReferencesResolve(t *testing.T) {
	components := readDescription(t).Components
	for _, ref := range regexp.MustCompile(`\$ref: "#/components/(\w+)/(\w+)"`).FindAllStringSubmatch(string(openAPI), -1) {
		if _, ok := components[ref[1]][ref[2]]; !ok {
			t.Errorf("%s leads nowhere", ref[0])
		}
	}
}

func TestOpenAPISchemasHaveTheFieldsOfTheAnswers(t *testing.T) {
	types := map[string]reflect.Type{}
	for _, answer := range []any{
		api.Failure{}, api.Identity{}, api.Stats{}, api.QueuePage{}, api.QueueDetail{}, api.Topic{}, api.TopicPage{},
		api.QueuePurge{}, api.TopicPurge{}, api.Redrive{}, api.Move{}, api.RuleEffect{}, api.Replay{}, api.DeadStores{}, api.DeadGroups{}, api.MessagePage{},
		api.ClientDetail{}, api.Samples{}, api.Attention{}, api.TopicRowPage{}, api.Roles{}, api.RoleChange{}, api.RoleRemoval{},
		api.Draft{}, api.ClientPage{}, api.OfflinePage{}, api.Packet{}, api.UserPage{}, api.UserChange{}, api.Reload{}, api.Links{},
		api.ExchangePage{}, api.BindingPage{}, api.Destinations{},
	} {
		collectTypes(reflect.TypeOf(answer), types)
	}
	types["Link"] = reflect.TypeFor[link.Status]()
	collectTypes(reflect.TypeFor[cluster.Status](), types)

	schemas := readDescription(t).Components["schemas"]
	if got, want := slices.Sorted(maps.Keys(schemas)), slices.Sorted(maps.Keys(types)); !slices.Equal(got, want) {
		t.Fatalf("the schemas are\n%q\nbut the types are\n%q", got, want)
	}
	for name, typ := range types {
		described := slices.Collect(maps.Keys(schemas[name].Properties))
		for _, part := range schemas[name].AllOf {
			described = append(described, path.Base(part.Ref))
		}
		var fields []string
		for field := range typ.Fields() {
			key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			if field.Anonymous {
				key = field.Name
			}
			fields = append(fields, key)
		}
		slices.Sort(described)
		slices.Sort(fields)
		if !slices.Equal(described, fields) {
			t.Errorf("the schema %s has %q, but the type has %q", name, described, fields)
		}
	}
}

// collectTypes adds the structs of the packages api and cluster that can be reached from typ.
func collectTypes(typ reflect.Type, into map[string]reflect.Type) {
	switch {
	case typ.Kind() == reflect.Slice || typ.Kind() == reflect.Map:
		collectTypes(typ.Elem(), into)
	case typ.Kind() == reflect.Struct && slices.Contains([]string{"api", "cluster"}, path.Base(typ.PkgPath())):
		into[typ.Name()] = typ
		for field := range typ.Fields() {
			collectTypes(field.Type, into)
		}
	}
}
