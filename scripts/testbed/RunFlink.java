import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import org.apache.flink.table.api.EnvironmentSettings;
import org.apache.flink.table.api.TableEnvironment;

/** Runs a file of SQL that ends with a query of one text column, and writes the rows that its changelog adds up to. */
public class RunFlink {
    public static void main(String[] files) throws Exception {
        var settings = EnvironmentSettings.inStreamingMode();
        settings.getConfiguration().setString("rest.bind-address", "127.0.0.1");
        settings.getConfiguration().setString("parallelism.default", "1");
        settings.getConfiguration().setString("table.local-time-zone", "UTC");
        var flink = TableEnvironment.create(settings);
        var statements = Files.readString(Path.of(files[0])).strip().split(";");
        for (int place = 0; place < statements.length - 1; place++) {
            var statement = statements[place].strip();
            // Only Flink's SQL client knows SET.
            if (statement.startsWith("SET ")) {
                flink.getConfig().set(statement.split("'")[1], statement.split("'")[3]);
            } else {
                flink.executeSql(statement);
            }
        }
        var rows = new ArrayList<String>();
        flink.executeSql(statements[statements.length - 1]).collect().forEachRemaining(row -> {
            var text = (String) row.getField(0);
            if (row.getKind().shortString().startsWith("+")) {
                rows.add(text);
            } else if (!rows.remove(text)) {
                throw new IllegalStateException("a row that is not there was taken back: " + text);
            }
        });
        Files.write(Path.of(files[1]), rows);
        System.exit(0);
    }
}
