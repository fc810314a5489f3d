// Puts records through Connect's real converters and transforms, as a sink's task does.
// The first file has a job on each line, and the second gets a line for each. Run by scripts/transforms.

import com.fasterxml.jackson.databind.*;
import com.fasterxml.jackson.databind.node.*;
import java.nio.charset.StandardCharsets;
import java.nio.file.*;
import java.util.*;
import org.apache.kafka.common.record.TimestampType;
import org.apache.kafka.connect.header.*;
import org.apache.kafka.connect.json.JsonConverter;
import org.apache.kafka.connect.sink.SinkRecord;
import org.apache.kafka.connect.storage.SimpleHeaderConverter;
import org.apache.kafka.connect.transforms.Transformation;
import org.apache.kafka.connect.transforms.predicates.Predicate;

public class RunTransforms {
    static final ObjectMapper JSON = new ObjectMapper();
    static final JsonConverter WITH_SCHEMAS = converter(true), PLAIN = converter(false);

    public static void main(String[] files) throws Exception {
        var lines = new ArrayList<String>();
        for (String line : Files.readAllLines(Path.of(files[0]))) {
            JsonNode job = JSON.readTree(line), message = job.get("message");
            JsonConverter converter = message.get("schemas").asBoolean() ? WITH_SCHEMAS : PLAIN;
            SinkRecord record = read(message, converter);
            JsonNode outcome;
            try {
                record = transform(job.get("config"), record);
                outcome = record == null ? TextNode.valueOf("dropped") : write(record, converter);
            } catch (RuntimeException failure) {
                outcome = TextNode.valueOf("fails");
            }
            lines.add(JSON.writeValueAsString(outcome));
        }
        Files.write(Path.of(files[1]), lines);
    }

    static JsonConverter converter(boolean schemas) {
        var converter = new JsonConverter();
        converter.configure(Map.of("schemas.enable", schemas, "replace.null.with.default", false), false);
        return converter;
    }

    static SinkRecord read(JsonNode message, JsonConverter converter) {
        String topic = message.get("topic").asText();
        var key = converter.toConnectData(topic, bytes(message.get("key")));
        var value = converter.toConnectData(topic, bytes(message.get("value")));
        var headers = new ConnectHeaders();
        message.get("headers").forEach(header -> headers.addString(header.get(0).asText(), header.get(1).asText()));
        Long timestamp = message.get("timestamp").isNull() ? null : message.get("timestamp").asLong();
        return new SinkRecord(topic, 3, key.schema(), key.value(), value.schema(), value.value(), 42, timestamp,
            TimestampType.CREATE_TIME, headers);
    }

    @SuppressWarnings("unchecked")
    static SinkRecord transform(JsonNode config, SinkRecord record) throws Exception {
        for (String alias : config.get("transforms").asText().split(",")) {
            Map<String, String> own = keys(config, "transforms." + alias + ".");
            if (own.containsKey("predicate")) {
                Map<String, String> keys = keys(config, "predicates." + own.get("predicate") + ".");
                var predicate = (Predicate<SinkRecord>) make(keys);
                predicate.configure(keys);
                if (predicate.test(record) == "true".equals(own.get("negate"))) continue;
            }
            var transform = (Transformation<SinkRecord>) make(own);
            transform.configure(own);
            if ((record = transform.apply(record)) == null) break;
        }
        return record;
    }

    static Object make(Map<String, String> keys) throws Exception {
        return Class.forName(keys.get("type")).getConstructor().newInstance();
    }

    static Map<String, String> keys(JsonNode config, String start) {
        var keys = new HashMap<String, String>();
        config.fieldNames().forEachRemaining(key -> {
            if (key.startsWith(start)) keys.put(key.substring(start.length()), config.get(key).asText());
        });
        return keys;
    }

    static JsonNode write(SinkRecord record, JsonConverter converter) {
        ObjectNode message = JSON.createObjectNode().put("topic", record.topic());
        // Data without a schema is recorded without the envelope that would only say so.
        JsonConverter forKey = record.keySchema() == null ? PLAIN : converter;
        JsonConverter forValue = record.valueSchema() == null ? PLAIN : converter;
        message.put("key", text(forKey.fromConnectData(record.topic(), record.keySchema(), record.key())));
        message.put("value", text(forValue.fromConnectData(record.topic(), record.valueSchema(), record.value())));
        ArrayNode headers = message.putArray("headers");
        for (Header header : record.headers()) {
            byte[] value = new SimpleHeaderConverter().fromConnectHeader("", "", header.schema(), header.value());
            if (value != null) headers.addArray().add(header.key()).add(text(value));
        }
        return message;
    }

    static byte[] bytes(JsonNode text) {
        return text.isNull() ? null : text.asText().getBytes(StandardCharsets.UTF_8);
    }

    static String text(byte[] bytes) {
        return bytes == null ? null : new String(bytes, StandardCharsets.UTF_8);
    }
}
