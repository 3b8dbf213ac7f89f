import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;

/** Both of Java's HTTP clients, with the default trust store. */
class Fetch {
    public static void main(String[] args) throws Exception {
        var uri = URI.create("https://api.example.com/");
        var key = "Bearer " + System.getenv("KEY");

        var request = HttpRequest.newBuilder(uri).header("Authorization", key).POST(HttpRequest.BodyPublishers.ofString("hello"));
        var reply = HttpClient.newHttpClient().send(request.build(), HttpResponse.BodyHandlers.ofString());
        System.out.print(reply.version() + " " + reply.body());

        var connection = uri.toURL().openConnection();
        connection.setRequestProperty("Authorization", key);
        System.out.print("HttpsURLConnection " + new String(connection.getInputStream().readAllBytes()));
    }
}
