package broker

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Config is a topic's settings on one broker.
type Config struct {
	// Values are those in force, wherever they were set. A null one is absent.
	Values map[string]string
	// Overrides are those set on the topic itself.
	Overrides map[string]string
	// Err wraps [ErrNoTopic] only if the broker said so. With it nothing else is set.
	Err error
}

// Configs asks node for the settings of the named topics, and returns an entry for each.
func (c *Client) Configs(ctx context.Context, node int32, names []string) (map[string]Config, error) {
	if len(names) == 0 {
		return map[string]Config{}, nil
	}
	req := kmsg.NewPtrDescribeConfigsRequest() // version 1 or later, which tell a value's source
	for _, name := range distinct(names) {
		req.Resources = append(req.Resources, kmsg.DescribeConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name})
	}
	resp, err := ask[*kmsg.DescribeConfigsResponse](ctx, c.main, node, req)
	if err != nil {
		return nil, err
	}
	return configsIn(resp, names), nil
}

func configsIn(resp *kmsg.DescribeConfigsResponse, names []string) map[string]Config {
	configs := make(map[string]Config, len(names))
	for _, r := range resp.Resources {
		if err := topicError(r.ErrorCode, r.ResourceName, "DESCRIBE_CONFIGS"); err != nil {
			configs[r.ResourceName] = Config{Err: err}
		} else if len(r.Configs) > 0 {
			configs[r.ResourceName] = configFrom(r)
		}
	}
	for _, name := range names {
		if _, ok := configs[name]; !ok {
			configs[name] = Config{Err: fmt.Errorf("the settings of topic %s: %w", name, errLeftOut)}
		}
	}
	return configs
}

func configFrom(r kmsg.DescribeConfigsResponseResource) Config {
	config := Config{Values: make(map[string]string, len(r.Configs)), Overrides: map[string]string{}}
	for _, entry := range r.Configs {
		if entry.Value == nil {
			continue
		}
		config.Values[entry.Name] = *entry.Value
		if entry.Source == kmsg.ConfigSourceDynamicTopicConfig {
			config.Overrides[entry.Name] = *entry.Value
		}
	}
	return config
}
