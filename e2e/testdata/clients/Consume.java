import java.io.*;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.*;
import java.util.stream.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;

/** Runs readings with Kafka's own consumer. gateway_clients_test.go describes the arguments. */
public class Consume {
    public static void main(String[] args) throws Exception {
        Properties settings = new Properties();
        settings.load(new StringReader(args[0]));
        String topic = args[1];
        List<TopicPartition> partitions = IntStream.range(0, Integer.parseInt(args[2]))
            .mapToObj(p -> new TopicPartition(topic, p)).collect(Collectors.toList());
        try (PrintWriter out = new PrintWriter(System.out, false, StandardCharsets.UTF_8)) {
            for (String reading : Arrays.copyOfRange(args, 3, args.length)) {
                String[] part = reading.split(":");
                settings.put("group.id", topic + UUID.randomUUID());
                settings.put("isolation.level", "read_committed");
                settings.put("auto.offset.reset", part[0].equals("group") ? "earliest" : "none");
                try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
                    position(consumer, partitions, part[0], Long.parseLong(part[1]));
                    for (int left = Integer.parseInt(part[2]); left > 0; out.flush()) {
                        for (var r : poll(consumer)) {
                            out.println(part[0] + " " + r.partition() + " " + r.offset() + " " + r.value());
                            left--;
                        }
                    }
                }
            }
        }
    }

    static void position(Consumer<String, String> consumer, List<TopicPartition> partitions, String how, long at) {
        if (how.equals("group")) {
            consumer.subscribe(List.of(partitions.get(0).topic()));
            return;
        }
        consumer.assign(partitions);
        switch (how) {
            case "offset" -> partitions.forEach(p -> consumer.seek(p, at));
            case "time" -> consumer.offsetsForTimes(partitions.stream().collect(Collectors.toMap(p -> p, p -> at)))
                .forEach((p, found) -> consumer.seek(p, new OffsetAndMetadata(found.offset(), found.leaderEpoch(), "")));
            case "rewind" -> {
                consumer.endOffsets(partitions).forEach((p, end) -> consumer.seek(p, end - at));
                for (Set<TopicPartition> read = new HashSet<>(); read.size() < partitions.size(); ) {
                    read.addAll(poll(consumer).partitions());
                }
                consumer.seekToBeginning(partitions);
            }
            default -> consumer.seekToBeginning(partitions);
        }
    }

    static ConsumerRecords<String, String> poll(Consumer<String, String> consumer) {
        for (long end = System.nanoTime() + Duration.ofSeconds(90).toNanos(); System.nanoTime() < end; ) {
            var records = consumer.poll(Duration.ofSeconds(1));
            if (!records.isEmpty()) {
                return records;
            }
        }
        throw new IllegalStateException("no record for 90 seconds");
    }
}
