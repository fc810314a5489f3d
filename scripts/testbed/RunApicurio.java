import java.nio.file.*;
import java.util.*;
import org.apache.kafka.common.header.internals.RecordHeaders;
import org.apache.kafka.connect.storage.Converter;

/**
 * Has one of Apicurio's converters read messages, and write each again. Its arguments are the class, the file to read, the
 * file to write, and the converter's keys as key=value. A line has a topic, a value and headers as name=value, in hex.
 */
public class RunApicurio {
    public static void main(String[] arguments) throws Exception {
        var keys = new HashMap<String, String>();
        for (String pair : Arrays.copyOfRange(arguments, 3, arguments.length)) keys.put(pair.split("=")[0], pair.split("=")[1]);
        var converter = (Converter) Class.forName(arguments[0]).getConstructor().newInstance();
        converter.configure(keys, false);
        var hex = HexFormat.of();
        var lines = new ArrayList<String>();
        for (String line : Files.readAllLines(Path.of(arguments[1]))) {
            String[] words = line.split(" ");
            RecordHeaders read = new RecordHeaders(), written = new RecordHeaders();
            for (int at = 2; at < words.length; at++) read.add(words[at].split("=")[0], hex.parseHex(words[at].split("=")[1]));
            var data = converter.toConnectData(words[0], read, hex.parseHex(words[1]));
            var again = new StringBuilder(words[0] + " " + hex.formatHex(converter.fromConnectData(words[0], written, data.schema(), data.value())));
            written.forEach(header -> again.append(" " + header.key() + "=" + hex.formatHex(header.value())));
            lines.add(again.toString());
        }
        Files.write(Path.of(arguments[2]), lines);
        System.exit(0);
    }
}
